// Parsing Examples and SequenceExamples into columns.
//
// It takes records as protobuf's own writers lay them out. Whatever is unusual, wrong or very large
// is left to the Python version, which knows all of the wire format and can say what is wrong.

#ifndef TARFOLD_EXAMPLES_H
#define TARFOLD_EXAMPLES_H

#include "columns.h"

// Adds record `number`, whose strings' starts count from `base`. After false, the columns are of no
// more use.
bool parse_example(Columns *columns, const uint8_t *base, Span record, int64_t number);

#endif
