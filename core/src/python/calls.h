// The module's functions, by topic. core/_native.pyi says what each takes and does.

#ifndef TARFOLD_CALLS_H
#define TARFOLD_CALLS_H

#include "arguments.h"

extern PyMethodDef IMAGE_CALLS[], MEMBER_CALLS[], ORDER_CALLS[], RECORD_CALLS[], WORKER_CALLS[];

#define CALL(name) {#name, call_##name, METH_VARARGS, NULL}
#define END_OF_CALLS {NULL, NULL, 0, NULL}
#define DEFINE_CALL(name) static PyObject *call_##name(PyObject *Py_UNUSED(module), PyObject *args)

#endif
