// The general path: a call on arrays whose arguments Python has checked.
#include "shim.h"

enum { SOURCE, TARGET, COUNTS, BUFFERS };

PyObject *silvic_submit(PyObject *group, PyObject *args) {
	silvic_request request = {.handle = ((Group *)group)->handle};
	long long id, layout, root;
	PyObject *objects[BUFFERS];
	if (!PyArg_ParseTuple(args, "LbbbLLOOO", &id, &request.kind, &request.op, &request.dtype, &layout, &root,
	                      &objects[SOURCE], &objects[TARGET], &objects[COUNTS])) return NULL;
	Py_buffer views[BUFFERS] = {0};
	int held = 0, status = SILVIC_RAISED;
	for (; held < BUFFERS; held++) {
		int flags = PyBUF_C_CONTIGUOUS | (held == TARGET ? PyBUF_WRITABLE : 0);
		if (objects[held] != Py_None && PyObject_GetBuffer(objects[held], &views[held], flags)) break;
	}
	if (held == BUFFERS) {
		request.id = id, request.layout = layout, request.root = root;
		// An array of no dimensions still has a shape, which the engine tells from none by its address.
		request.shape = (silvic_span){views[SOURCE].ndim ? (uintptr_t)views[SOURCE].shape : (uintptr_t)views, views[SOURCE].ndim};
		request.in = silvic_span_of(&views[SOURCE]), request.out = silvic_span_of(&views[TARGET]);
		request.counts = (silvic_span){(uintptr_t)views[COUNTS].buf, views[COUNTS].len / sizeof(int64_t)};
		status = silvic_run(&request);
	}
	while (held--) PyBuffer_Release(&views[held]);
	return status == SILVIC_DONE ? Py_NewRef(Py_None) : silvic_raise(group, &request, status);
}
