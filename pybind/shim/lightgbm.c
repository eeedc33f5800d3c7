// The two collectives that LGBM_NetworkInitWithFunctions takes. They run without the GIL, on the training thread.
#include "shim.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_WORLD = 1024 };

// Like LightGBM's own network state, this belongs to a thread.
static __thread struct {
	long long handle, rank;
	uint8_t reduce_scatter, allgather; // the kinds
	// The callbacks return nothing, so a failure has to be a C++ exception. This is std::__throw_runtime_error of
	// the runtime that LightGBM has loaded, which spares the package a C++ compiler and a dependency.
	void (*throw)(const char *);
	enum { AS_IT_IS, TO_REPLACE, REPLACED } start_state;
	double start; // the starting score of all rows
	int status;
	long long error;
	PyObject *type, *value, *traceback;
} training;

// Runs a call. It takes the GIL only for a pause.
static int run(silvic_request *request) {
	request->handle = training.handle;
	int status = silvic_engine.start(request);
	if (status == SILVIC_PAUSED || (status == SILVIC_DONE && silvic_pause_is_due())) {
		PyGILState_STATE gil = PyGILState_Ensure();
		status = status == SILVIC_DONE && silvic_pause(request) ? SILVIC_RAISED : silvic_finish(request, status);
		if (status == SILVIC_RAISED) PyErr_Fetch(&training.type, &training.value, &training.traceback);
		PyGILState_Release(gil);
	}
	training.error = request->error;
	return status;
}

// Throws, now that no Go frame is on the stack.
static void check(int status) {
	if (status == SILVIC_DONE) return;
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
	int status = run(&(silvic_request){
	    .kind = training.reduce_scatter, .in = {(uintptr_t)input, total}, .out = {(uintptr_t)(spare ? spare : output), own},
	    .counts = {(uintptr_t)counts, blocks}, .reducer = (uintptr_t)*reducer, .type_size = type_size});
	if (spare) memcpy(output, spare, own);
	free(spare);
	check(status);
}

// LightGBM opens a regression by averaging the ranks' own starting scores. Every rank sends that of all rows instead.
static char *replace_start(char *input, int64_t length) {
	int state = training.start_state, is_one_number = length == sizeof training.start;
	training.start_state = state == TO_REPLACE && is_one_number ? REPLACED : AS_IT_IS;
	// Two single numbers in a row would be a sum of labels and one of weights, from a version that needs no help.
	if (state == REPLACED && is_one_number) training.throw("silvic-net does not know how this LightGBM starts a regression");
	return training.start_state == REPLACED ? (char *)&training.start : input;
}

static void allgather(char *input, int32_t input_size, const int32_t *starts, const int32_t *lengths, int blocks,
                      char *output, int32_t output_size) {
	int64_t counts[MAX_WORLD], total = read_blocks(starts, lengths, blocks, counts), own = counts[training.rank];
	input = replace_start(input, own);
	char *spare = spare_for(input, own, output, total);
	if (spare) input = memcpy(spare, input, own);
	int status = run(&(silvic_request){
	    .kind = training.allgather, .in = {(uintptr_t)input, own}, .out = {(uintptr_t)output, total},
	    .counts = {(uintptr_t)counts, blocks}});
	free(spare);
	check(status);
}

PyObject *silvic_lightgbm_begin(PyObject *module, PyObject *args) {
	unsigned long long throw;
	int has_start;
	if (training.throw) return PyErr_Format(PyExc_RuntimeError, "this thread is already training");
	if (!PyArg_ParseTuple(args, "LLKbbpd", &training.handle, &training.rank, &throw, &training.reduce_scatter,
	                      &training.allgather, &has_start, &training.start)) return NULL;
	silvic_mend_handlers();
	training.throw = (void (*)(const char *))(uintptr_t)throw;
	training.status = SILVIC_DONE, training.error = 0, training.start_state = has_start ? TO_REPLACE : AS_IT_IS;
	return Py_BuildValue("KK", (unsigned long long)(uintptr_t)reduce_scatter, (unsigned long long)(uintptr_t)allgather);
}

PyObject *silvic_lightgbm_end(PyObject *module, PyObject *unused) {
	training.throw = NULL;
	if (training.status != SILVIC_RAISED) return PyLong_FromLongLong(training.error);
	PyErr_Restore(training.type, training.value, training.traceback);
	return NULL;
}
