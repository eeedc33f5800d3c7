// The general path: a call or a message that brings blocks whose lengths only the peers know.
#include "shim.h"

#include <stdlib.h>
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

// New memory is slow at first touch, so the process keeps one buffer for small results. The GIL guards it.
enum { OUT_SIZE = 5 << 20, SPARE_SIZE = 4 << 20 };
static char *kept_buffer;

// A view of a result, which takes over the memory that the engine mapped.
static PyObject *lend(silvic_request *request) {
	Mapping *mapping = PyObject_New(Mapping, silvic_mapping_type);
	if (!mapping) return NULL;
	mapping->memory = request->result, request->mapped = 0;
	PyObject *view = PyMemoryView_FromObject((PyObject *)mapping);
	Py_DECREF(mapping);
	return view;
}

static PyObject *read_blocks(silvic_request *request, Py_ssize_t world_size, int wanted) {
	const char *memory = (char *)(request->result.address ? request->result.address : request->out.address);
	const uint64_t whole[] = {0, request->result.length}; // a message is one block, with no index
	const uint64_t *entry = request->receives ? whole : (const uint64_t *)memory;
	Py_ssize_t count = request->receives ? 1 : world_size;
	int lends = wanted != COPIES && request->mapped;
	PyObject *view = lends ? lend(request) : NULL, *blocks = lends && !view ? NULL : PyList_New(count);
	for (Py_ssize_t rank = 0; blocks && rank < count; rank++, entry += 2) {
		PyObject *block = view                 ? PySequence_GetSlice(view, entry[0], entry[0] + entry[1])
		                  : wanted == WRITABLE ? PyByteArray_FromStringAndSize(memory + entry[0], entry[1])
		                                       : PyBytes_FromStringAndSize(memory + entry[0], entry[1]);
		if (!block || PyList_SetItem(blocks, rank, block)) Py_CLEAR(blocks);
	}
	Py_XDECREF(view);
	return blocks;
}

static PyObject *run(PyObject *group, silvic_request *request, int wanted) {
	char *buffer = kept_buffer ? kept_buffer : malloc(OUT_SIZE + SPARE_SIZE);
	if (!buffer) return PyErr_NoMemory();
	kept_buffer = NULL;
	request->out = (silvic_span){(uintptr_t)buffer, OUT_SIZE};
	request->spare = (silvic_span){(uintptr_t)buffer + OUT_SIZE, SPARE_SIZE};
	int status = silvic_run(request);
	PyObject *blocks = status != SILVIC_DONE ? silvic_raise(group, request, status)
	                   : wanted == NO_BLOCKS ? PyList_New(0)
	                                         : read_blocks(request, ((Group *)group)->world_size, wanted);
	if (request->mapped) unmap(request->result);
	free(kept_buffer);
	kept_buffer = buffer;
	if (blocks || status != SILVIC_DONE) return blocks;
	PyErr_Clear(); // which can only have been for want of memory
	return PyObject_CallMethod(group, "_abort_for_memory", NULL);
}

static PyObject *run_on(PyObject *group, silvic_request *request, PyObject *list, int wanted) {
	Parts parts;
	((Group *)group)->caller = PyThread_get_thread_ident();
	PyObject *blocks = silvic_hold_parts(list, &parts, request) ? run(group, request, wanted) : NULL;
	silvic_let_go_of_parts(&parts);
	return blocks;
}

// Reads int64 values from bytes, which the call's arguments keep alive.
static int read_integers(PyObject *bytes, void *span) {
	char *data = PyBytes_AsString(bytes);
	if (data) *(silvic_span *)span = (silvic_span){(uintptr_t)data, PyBytes_Size(bytes) / sizeof(int64_t)};
	return data != NULL;
}

PyObject *silvic_gather(PyObject *group, PyObject *args) {
	silvic_request r = {.handle = ((Group *)group)->handle};
	int wanted;
	PyObject *parts;
	if (!PyArg_ParseTuple(args, "bLO!i|O&bLO&", &r.kind, &r.root, &PyList_Type, &parts, &wanted, read_integers, &r.counts,
	                      &r.dtype, &r.layout, read_integers, &r.shape)) return NULL;
	return run_on(group, &r, parts, wanted);
}

// An async gather, whose request the engine writes to until it is over.
typedef struct {
	silvic_request request;
	_Alignas(16) char out[OUT_SIZE];
} Queued;

static void queued_free(PyObject *capsule) {
	Queued *queued = PyCapsule_GetPointer(capsule, NULL);
	if (queued->request.mapped) unmap(queued->request.result);
	free(queued);
}

PyObject *silvic_queue_gather(PyObject *group, PyObject *args) {
	silvic_request r = {.handle = ((Group *)group)->handle};
	PyObject *list;
	if (!PyArg_ParseTuple(args, "LbO!", &r.id, &r.kind, &PyList_Type, &list)) return NULL;
	Queued *queued = malloc(sizeof *queued);
	if (!queued) return PyErr_NoMemory();
	r.out = (silvic_span){(uintptr_t)queued->out, OUT_SIZE}, r.spare = (silvic_span){r.out.address, 0};
	queued->request = r;
	PyObject *capsule = PyCapsule_New(queued, NULL, queued_free);
	if (!capsule) return free(queued), NULL;
	Parts parts;
	int status = silvic_hold_parts(list, &parts, &queued->request) ? silvic_run_in((Group *)group, &queued->request) : SILVIC_RAISED;
	silvic_let_go_of_parts(&parts);
	if (status == SILVIC_DONE) return capsule;
	silvic_raise(group, &queued->request, status);
	Py_DECREF(capsule);
	return NULL;
}

PyObject *silvic_gathered(PyObject *group, PyObject *capsule) {
	Queued *queued = PyCapsule_GetPointer(capsule, NULL);
	return queued ? read_blocks(&queued->request, ((Group *)group)->world_size, VIEWS_IF_LARGE) : NULL;
}

PyObject *silvic_exchange_object(PyObject *group, PyObject *args) {
	silvic_request r = {.handle = ((Group *)group)->handle};
	PyObject *parts;
	if (!PyArg_ParseTuple(args, "LLLO!", &r.id, &r.dest, &r.tag, &PyList_Type, &parts)) return NULL;
	r.source = r.dest, r.sends = PyList_Size(parts) > 0, r.receives = !r.sends;
	PyObject *blocks = run_on(group, &r, parts, r.sends ? NO_BLOCKS : VIEWS_IF_LARGE);
	return blocks ? Py_BuildValue("LN", (long long)r.source, blocks) : NULL;
}
