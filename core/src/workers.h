// Threads that share out a call's tasks. They never touch Python, so a batch costs its caller one
// turn at the GIL however many threads work on it.

#ifndef TARFOLD_WORKERS_H
#define TARFOLD_WORKERS_H

#include <stdbool.h>

#include "scratch.h"

typedef struct Workers Workers;
typedef void Task(const void *context, size_t number, Scratch *scratch);

// Returns NULL if not even one thread can be started.
Workers *start_workers(size_t threads);

// Drops the tasks that have not begun, and ends the threads. Later calls are refused.
void stop_workers(Workers *workers);

// Only once no call is under way.
void free_workers(Workers *workers);

// How many tasks run at once. Here and below, NULL stands for the caller's own thread.
size_t count_workers(const Workers *workers);

// Runs tasks 0 to count - 1 and waits for them. Calls are served in turn, so the oldest batch is
// done first. Returns false if the workers were stopped before that.
bool run_tasks(Workers *workers, Task *task, const void *context, size_t count);

// The CPU seconds that workers have spent on the calls of this thread.
double delegated_seconds(void);

#endif
