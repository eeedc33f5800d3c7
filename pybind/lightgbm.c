// The two collectives that LGBM_NetworkInitWithFunctions takes. They run without the GIL, on the training thread.
#include "shim.h"

#include <string.h>

enum { MAX_WORLD = 1024 };

// Like LightGBM's own network state, this belongs to a thread.
static __thread struct {
	long long handle, rank;
	PyObject *attend;
	// The callbacks return nothing, so a failure has to be a C++ exception. This is std::__throw_runtime_error of
	// the runtime that LightGBM has loaded, which spares the package a C++ compiler and a dependency.
	void (*throw)(const char *);
	long long status;
	PyObject *type, *value, *traceback;
} training;

// Sees a call through. It takes the GIL only to check for signals, if the call lasts.
static long long complete(long long status) {
	if (status > STATUS_DONE) {
		PyGILState_STATE gil = PyGILState_Ensure();
		status = silvic_finish(training.handle, status, training.attend);
		if (status == STATUS_RAISED) PyErr_Fetch(&training.type, &training.value, &training.traceback);
		PyGILState_Release(gil);
	}
	return status;
}

// Throws, now that no Go frame is on the stack.
static void check(long long status) {
	if (status == STATUS_DONE) return;
	training.status = status;
	training.throw("a silvic-net collective failed");
}

// Widens the blocks' lengths, and returns their sum.
static int64_t read_blocks(const int32_t *starts, const int32_t *lengths, int blocks, int64_t *counts) {
	int64_t total = 0;
	if (training.status || blocks > MAX_WORLD) training.throw("silvic-net cannot make this call");
	for (int i = 0; i < blocks; total += lengths[i++]) {
		if (lengths[i] < 0 || (lengths[i] && starts[i] != total)) training.throw("silvic-net needs blocks in order");
		counts[i] = lengths[i];
	}
	return total;
}

// Returns memory to use in place of a block that overlaps the whole buffer, or NULL if it does not.
static char *spare_for(const char *block, int64_t length, const char *whole, int64_t total) {
	if (!length || block >= whole + total || whole >= block + length) return NULL;
	char *spare = malloc(length);
	if (!spare) training.throw("silvic-net is out of memory");
	return spare;
}

// The reducer is a C++ reference, and so arrives as a pointer to a function pointer.
static void reduce_scatter(char *input, int32_t input_size, int type_size, const int32_t *starts,
                           const int32_t *lengths, int blocks, char *output, int32_t capacity, void *const *reducer) {
	int64_t counts[MAX_WORLD], total = read_blocks(starts, lengths, blocks, counts), own = counts[training.rank];
	char *spare = spare_for(output, own, input, total);
	long long status = complete(bridge_StartForeign(training.handle, (intptr_t)counts, (intptr_t)input, total,
	                                                (intptr_t)(spare ? spare : output), own, (intptr_t)*reducer, type_size));
	if (spare) memcpy(output, spare, own);
	free(spare);
	check(status);
}

static void allgather(char *input, int32_t input_size, const int32_t *starts, const int32_t *lengths, int blocks,
                      char *output, int32_t output_size) {
	int64_t counts[MAX_WORLD], total = read_blocks(starts, lengths, blocks, counts), own = counts[training.rank];
	char *spare = spare_for(input, own, output, total);
	if (spare) input = memcpy(spare, input, own);
	long long status = complete(bridge_Start(training.handle, KIND_ALLGATHER, 0, 'B', 0, (intptr_t)counts, 1,
	                                         (intptr_t)input, own, (intptr_t)output, total, 0, 1));
	free(spare);
	check(status);
}

// See _core.pyi.
PyObject *silvic_lightgbm_begin(PyObject *module, PyObject *args) {
	unsigned long long throw;
	if (training.attend) return PyErr_Format(PyExc_RuntimeError, "this thread is already training");
	if (!PyArg_ParseTuple(args, "LLKO", &training.handle, &training.rank, &throw, &training.attend)) return NULL;
	Py_INCREF(training.attend);
	training.throw = (void (*)(const char *))(uintptr_t)throw;
	training.status = STATUS_DONE;
	return Py_BuildValue("KK", (unsigned long long)(uintptr_t)reduce_scatter, (unsigned long long)(uintptr_t)allgather);
}

// See _core.pyi.
PyObject *silvic_lightgbm_end(PyObject *module, PyObject *unused) {
	Py_CLEAR(training.attend);
	if (training.status != STATUS_RAISED) return PyLong_FromLongLong(training.status);
	PyErr_Restore(training.type, training.value, training.traceback);
	return NULL;
}
