// The numbers that the shim shares with Go, and the entry point that the generated module calls at import.
#pragma once

#include <stdlib.h> // for the generated code, since the limited API leaves it out

#include "core_go.h"

enum { STATUS_DONE = 0, STATUS_UNUSUAL = 3 };
enum { KIND_ALLREDUCE = 1, KIND_ALLGATHER = 5, KIND_REDUCE_SCATTER = 6, OP_SUM = 1 };

int silvic_add_shim(PyObject *module);
