// Calls on many arrays at once.
#include "shim.h"

#include <stdlib.h>

// Ranks may take different paths for one call, so both add the members' shapes to the layout here.
static void add_shape(silvic_request *request, int dimensions, const int64_t *shape) {
	uint64_t hash = request->layout;
	for (int i = -1; i < dimensions; i++) {
		hash = (hash ^ (i < 0 ? dimensions : shape[i])) * 0x9E3779B97F4A7C15u + 1;
		hash ^= hash >> 29;
	}
	request->layout = hash;
}

PyObject *silvic_submit_many(PyObject *group, PyObject *args) {
	silvic_request r = {.handle = ((Group *)group)->handle};
	PyObject *arrays, *dtypes;
	Parts parts;
	if (!PyArg_ParseTuple(args, "LbbLLO!S", &r.id, &r.kind, &r.op, &r.layout, &r.root, &PyList_Type, &arrays, &dtypes)) return NULL;
	r.dtypes = (silvic_span){(uintptr_t)PyBytes_AsString(dtypes), PyBytes_Size(dtypes)};
	int status = SILVIC_RAISED;
	if (silvic_hold_parts(arrays, &parts, &r)) {
		for (Py_ssize_t i = 0; i < parts.held; i++) add_shape(&r, parts.views[i].ndim, (int64_t *)parts.views[i].shape);
		status = silvic_run_in((Group *)group, &r);
	}
	silvic_let_go_of_parts(&parts);
	return status == SILVIC_DONE ? Py_NewRef(Py_None) : silvic_raise(group, &r, status);
}

static int by_address(const void *a, const void *b) {
	uintptr_t first = ((silvic_span *)a)->address, second = ((silvic_span *)b)->address;
	return (first > second) - (first < second);
}

// It sorts the spans.
static int any_overlap(silvic_span *spans, Py_ssize_t count) {
	qsort(spans, count, sizeof *spans, by_address);
	uintptr_t end = 0;
	for (Py_ssize_t i = 0; i < count; i++) {
		if (!spans[i].length) continue;
		if (spans[i].address < end) return 1;
		end = spans[i].address + spans[i].length;
	}
	return 0;
}

PyObject *silvic_run_plain_many(PyObject *self, PyObject *args) {
	Group *group = (Group *)self;
	silvic_request r = {.handle = group->handle};
	PyObject *arrays;
	int writes;
	if (!PyArg_ParseTuple(args, "bbLLO!p", &r.kind, &r.op, &r.layout, &r.root, &PyTuple_Type, &arrays, &writes)) return NULL;
	Py_ssize_t count = PyTuple_Size(arrays), taken = 0;
	Held *held = PyMem_Malloc(count * (sizeof(Held) + 2 * sizeof(silvic_span) + 1));
	if (!held) Py_RETURN_FALSE;
	silvic_span *spans = (silvic_span *)(held + count), *sorted = spans + count;
	uint8_t *dtypes = (uint8_t *)(sorted + count);
	int plain = silvic_engine.usable;
	for (const Element *element; plain && taken < count; taken++) {
		Held *member = &held[taken];
		if (!(element = silvic_hold(PyTuple_GetItem(arrays, taken), writes, member))) break;
		spans[taken] = sorted[taken] = member->data, dtypes[taken] = element->dtype;
		add_shape(&r, member->dimensions, member->shape);
		plain = (!r.op || element->operators >> r.op & 1) && !silvic_is_busy(group, member->data, WRITES_LATE | MESSAGE_READS);
	}
	int status = SILVIC_DONE;
	if ((plain = plain && taken == count && !any_overlap(sorted, count))) {
		r.parts = (silvic_span){(uintptr_t)spans, count}, r.dtypes = (silvic_span){(uintptr_t)dtypes, count};
		status = silvic_run_writing(group, &r, writes ? arrays : Py_None);
	}
	while (taken--) silvic_let_go(&held[taken]);
	PyMem_Free(held);
	return status == SILVIC_DONE ? PyBool_FromLong(plain) : silvic_raise(self, &r, status);
}
