// The general path: calls and messages on arrays whose arguments Python has checked.
#include "shim.h"

enum { SOURCE, TARGET, COUNTS, BUFFERS };

// An array of no dimensions still has a shape, which the engine tells from none by its address.
static silvic_span shape_of(const Py_buffer *view) {
	return (silvic_span){view->ndim ? (uintptr_t)view->shape : (uintptr_t)view, view->ndim};
}

// Runs a request on some buffers, of which any may be None.
static int run_on(PyObject *group, PyObject **objects, int shaped, silvic_request *request) {
	Py_buffer views[BUFFERS] = {0};
	int held = 0, status = SILVIC_RAISED;
	for (; held < BUFFERS; held++) {
		int flags = PyBUF_C_CONTIGUOUS | (held == TARGET ? PyBUF_WRITABLE : 0);
		if (objects[held] != Py_None && PyObject_GetBuffer(objects[held], &views[held], flags)) break;
	}
	if (held == BUFFERS) {
		request->shape = shape_of(&views[shaped]), request->out_shape = shape_of(&views[TARGET]);
		request->in = silvic_span_of(&views[SOURCE]), request->out = silvic_span_of(&views[TARGET]);
		request->counts = (silvic_span){(uintptr_t)views[COUNTS].buf, views[COUNTS].len / sizeof(int64_t)};
		status = silvic_run_in((Group *)group, request);
	}
	while (held--) PyBuffer_Release(&views[held]);
	return status;
}

PyObject *silvic_submit(PyObject *group, PyObject *args) {
	silvic_request r = {.handle = ((Group *)group)->handle};
	PyObject *objects[BUFFERS];
	int target_has_shape;
	if (!PyArg_ParseTuple(args, "LbbbLLOOOp", &r.id, &r.kind, &r.op, &r.dtype, &r.layout, &r.root, &objects[SOURCE],
	                      &objects[TARGET], &objects[COUNTS], &target_has_shape)) return NULL;
	int status = run_on(group, objects, target_has_shape ? TARGET : SOURCE, &r);
	return status == SILVIC_DONE ? Py_NewRef(Py_None) : silvic_raise(group, &r, status);
}

PyObject *silvic_exchange(PyObject *group, PyObject *args) {
	silvic_request r = {.handle = ((Group *)group)->handle};
	PyObject *objects[BUFFERS] = {[COUNTS] = Py_None};
	if (!PyArg_ParseTuple(args, "LL(OLbL)(OLbL)", &r.id, &r.tag, &objects[SOURCE], &r.dest, &r.dtype, &r.layout,
	                      &objects[TARGET], &r.source, &r.out_dtype, &r.out_layout)) return NULL;
	r.sends = objects[SOURCE] != Py_None, r.receives = objects[TARGET] != Py_None;
	int status = run_on(group, objects, SOURCE, &r);
	return status == SILVIC_DONE ? PyLong_FromLongLong(r.source) : silvic_raise(group, &r, status);
}

// Holds a list of buffers, and enters them in a request. They must be let go of, even if this fails and returns 0.
int silvic_hold_parts(PyObject *list, Parts *parts, silvic_request *request) {
	Py_ssize_t count = PyList_Size(list);
	*parts = (Parts){PyMem_Malloc(count * (sizeof(Py_buffer) + sizeof(silvic_span)))};
	if (!parts->views) return PyErr_NoMemory(), 0;
	silvic_span *spans = (silvic_span *)(parts->views + count);
	for (; parts->held < count; parts->held++) {
		Py_buffer *view = &parts->views[parts->held];
		if (PyObject_GetBuffer(PyList_GetItem(list, parts->held), view, PyBUF_C_CONTIGUOUS)) return 0;
		spans[parts->held] = silvic_span_of(view);
	}
	request->parts = (silvic_span){(uintptr_t)spans, count};
	return 1;
}

void silvic_let_go_of_parts(Parts *parts) {
	while (parts->held--) PyBuffer_Release(&parts->views[parts->held]);
	PyMem_Free(parts->views);
}
