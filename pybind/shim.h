// The numbers that the shim shares with Go, and the functions that its files share.
#pragma once

#include <limits.h>
#include <stdlib.h> // for the generated code, since the limited API leaves it out

#include "core_go.h"

enum { STATUS_DONE = 0, STATUS_UNUSUAL = 3 };
enum { KIND_ALLREDUCE = 1, KIND_BARRIER = 4, KIND_ALLGATHER = 5, KIND_REDUCE_SCATTER = 6, OP_SUM = 1 };

// Stands for a pending exception, where a status is due.
#define STATUS_RAISED LLONG_MIN

long long silvic_finish(long long handle, long long status, PyObject *attend);
PyObject *silvic_lightgbm_begin(PyObject *module, PyObject *args);
PyObject *silvic_lightgbm_end(PyObject *module, PyObject *unused);
int silvic_add_shim(PyObject *module);
