// Reads NumPy arrays from their own fields. The buffer protocol would take a sixth of a small call.
#include "shim.h"

// The first fields of a dtype and of an array, which are the same in NumPy 1 and 2: its macros compile them into
// every extension module.
typedef struct {
	PyObject_HEAD
	PyTypeObject *scalar_type;
	char kind, character, byte_order, flags;
	int number; // from 256 on, that of another library's dtype, whose character can be anything
} NumpyDType;

typedef struct {
	PyObject_HEAD
	char *data;
	int dimensions;
	Py_ssize_t *shape, *strides;
	PyObject *base;
	NumpyDType *dtype;
	int flags;
} NumpyArray;

enum { C_CONTIGUOUS = 0x1, WRITEABLE = 0x400 };

static PyTypeObject *ndarray;
static Element elements[256]; // by a dtype's number
PyObject *silvic_operators;

PyObject *silvic_describe_arrays(PyObject *module, PyObject *args) {
	PyObject *rows;
	if (!PyArg_ParseTuple(args, "O!O!O!", &PyType_Type, &ndarray, &PyDict_Type, &silvic_operators, &PyList_Type, &rows)) return NULL;
	Py_INCREF(args); // for good
	for (Py_ssize_t i = 0; i < PyList_Size(rows); i++) {
		unsigned char number;
		Element e;
		if (!PyArg_ParseTuple(PyList_GetItem(rows, i), "bbbH", &number, &e.dtype, &e.size, &e.operators)) return NULL;
		elements[number] = e;
	}
	Py_RETURN_NONE;
}

// NumPy keeps the owner of an array's memory alive, but lets it be closed or resized. A view of the owner stops that.
static void hold_owner(PyObject *object, Py_buffer *view) {
	if (PyObject_TypeCheck(object, ndarray)) {
		if (((NumpyArray *)object)->base) hold_owner(((NumpyArray *)object)->base, view);
	} else if (PyMemoryView_Check(object)) {
		PyObject *viewed = PyObject_GetAttrString(object, "obj");
		viewed ? hold_owner(viewed, view) : PyErr_Clear();
		Py_XDECREF(viewed);
	} else if (PyObject_CheckBuffer(object) && PyObject_GetBuffer(object, view, PyBUF_FULL_RO)) {
		PyErr_Clear();
	}
}

PyObject *silvic_hold_owner(PyObject *module, PyObject *array) {
	Py_buffer view = {0};
	hold_owner(array, &view);
	PyObject *hold = view.obj ? PyMemoryView_FromObject(view.obj) : Py_NewRef(Py_None);
	PyBuffer_Release(&view);
	return hold;
}

// Holds an array and returns its elements, if it is plain: contiguous, of native numbers, and of no subclass, which
// can mean more than its memory shows, as a masked array does.
const Element *silvic_hold(PyObject *object, int to_write, Held *held) {
	const NumpyArray *array = (NumpyArray *)object;
	int flags = C_CONTIGUOUS | (to_write ? WRITEABLE : 0);
	if (Py_TYPE(object) != ndarray || (array->flags & flags) != flags || array->dimensions > MAX_DIMENSIONS) return NULL;
	if ((unsigned)array->dtype->number >= sizeof elements / sizeof *elements) return NULL;
	const Element *element = &elements[array->dtype->number];
	if (!element->size || array->dtype->byte_order == '>') return NULL;
	held->data = (silvic_span){(uintptr_t)array->data, element->size};
	held->dimensions = array->dimensions;
	for (int i = 0; i < array->dimensions; i++) held->data.length *= held->shape[i] = array->shape[i];
	held->array = Py_NewRef(object); // ndarray.resize refuses an array that has other references
	held->owner.obj = NULL;
	if (array->base) hold_owner(array->base, &held->owner);
	return element;
}

void silvic_let_go(Held *held) {
	if (!held->array) return;
	if (held->owner.obj) PyBuffer_Release(&held->owner);
	Py_DECREF(held->array);
}

// Finds the range of memory that any array's elements lie in. It returns 0, and raises, for any other object.
int silvic_bounds(PyObject *object, silvic_span *bounds) {
	Py_buffer view;
	if (PyObject_GetBuffer(object, &view, PyBUF_STRIDES)) return 0;
	*bounds = (silvic_span){(uintptr_t)view.buf, view.len ? view.itemsize : 0};
	for (int i = 0; view.len && i < view.ndim; i++) {
		Py_ssize_t extent = (view.shape[i] - 1) * view.strides[i];
		bounds->address += extent < 0 ? extent : 0, bounds->length += extent < 0 ? -extent : extent;
	}
	PyBuffer_Release(&view);
	return 1;
}
