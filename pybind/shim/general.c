// The general path: a call whose arguments Python has checked.
#include "shim.h"

#include <sys/mman.h>

// Owns memory that the engine mapped for a result, and lends it out as a buffer.
typedef struct {
	PyObject_HEAD
	silvic_span memory;
} Mapping;

static void unmap(silvic_span memory) {
	if (memory.address) munmap((void *)memory.address, memory.length);
}

static int mapping_lend(PyObject *self, Py_buffer *view, int flags) {
	silvic_span memory = ((Mapping *)self)->memory;
	return PyBuffer_FillInfo(view, self, (void *)memory.address, memory.length, 0, flags);
}

static void mapping_free(PyObject *self) {
	unmap(((Mapping *)self)->memory);
	PyObject_Free(self);
	Py_DECREF(silvic_mapping_type);
}

PyType_Spec silvic_mapping_spec = {
    "silvic_net_py._shim.Mapping", sizeof(Mapping), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    (PyType_Slot[]){{Py_bf_getbuffer, mapping_lend}, {Py_tp_dealloc, mapping_free}, {0}},
};

static PyObject *run(PyObject *group, silvic_request *request) {
	int status = silvic_run(request);
	if (status == SILVIC_DONE && !request->mapped.address) Py_RETURN_NONE;
	Mapping *mapping = status == SILVIC_DONE ? PyObject_New(Mapping, silvic_mapping_type) : NULL;
	if (mapping) {
		mapping->memory = request->mapped;
		return (PyObject *)mapping;
	}
	unmap(request->mapped);
	return status == SILVIC_DONE ? NULL : silvic_raise(group, request, status);
}

// The buffers of a call. Any parts follow them.
enum { SOURCE, TARGET, COUNTS, PARTS };

PyObject *silvic_submit(PyObject *group, PyObject *args) {
	silvic_request request = {.handle = ((Group *)group)->handle};
	long long id, layout, root;
	PyObject *objects[PARTS], *parts, *result = NULL;
	if (!PyArg_ParseTuple(args, "LbbbLLOOOO", &id, &request.kind, &request.op, &request.dtype, &layout, &root,
	                      &objects[SOURCE], &objects[TARGET], &objects[COUNTS], &parts)) return NULL;
	if (!silvic_engine.usable) return PyErr_Format(PyExc_RuntimeError, "the engine is not loaded in this process");
	request.id = id, request.layout = layout, request.root = root, request.gathers_blocks = parts != Py_None;
	Py_ssize_t part_count = request.gathers_blocks ? PyList_Size(parts) : 0, count = PARTS + part_count, held = 0;
	if (part_count < 0) return NULL;
	Py_buffer *views = PyMem_Calloc(count, sizeof(Py_buffer) + sizeof(silvic_span));
	if (!views) return PyErr_NoMemory();
	silvic_span *spans = (silvic_span *)(views + count);
	for (; held < count; held++) {
		PyObject *object = held < PARTS ? objects[held] : PyList_GetItem(parts, held - PARTS);
		int flags = PyBUF_C_CONTIGUOUS | (held == TARGET ? PyBUF_WRITABLE : 0);
		if (!object || (object != Py_None && PyObject_GetBuffer(object, &views[held], flags))) break;
		spans[held] = silvic_span_of(&views[held]);
	}
	if (held == count) {
		request.in = spans[SOURCE], request.out = spans[TARGET], request.shape = silvic_shape_of(&views[SOURCE]);
		request.counts = (silvic_span){spans[COUNTS].address, spans[COUNTS].length / sizeof(int64_t)};
		request.parts = (silvic_span){(uintptr_t)(spans + PARTS), part_count};
		result = run(group, &request);
	}
	while (held--) PyBuffer_Release(&views[held]);
	PyMem_Free(views);
	return result;
}
