// The fast path: methods in C for calls on plain NumPy arrays, since a Python frame is a fifth of the cost of a small
// call. It refuses nothing. Whatever it is unsure of goes untouched to the method's Python function.
#include "shim.h"

#include <string.h>

// What the engine knows of the elements that one character of the struct module stands for.
typedef struct {
	uint8_t dtype, size;
	uint16_t operators; // a bit for each that is defined
} Element;

static struct {
	PyObject *ndarray, *operators, *base_name;
	Element elements[256];
} arrays;

PyObject *silvic_describe_arrays(PyObject *module, PyObject *args) {
	PyObject *elements;
	if (!PyArg_ParseTuple(args, "OO!O!", &arrays.ndarray, &PyDict_Type, &arrays.operators, &PyList_Type, &elements)) return NULL;
	Py_INCREF(args); // for good
	for (Py_ssize_t i = 0; i < PyList_Size(elements); i++) {
		unsigned char format;
		Element e;
		if (!PyArg_ParseTuple(PyList_GetItem(elements, i), "cbbH", &format, &e.dtype, &e.size, &e.operators)) return NULL;
		arrays.elements[format] = e;
	}
	if (!(arrays.base_name = PyUnicode_InternFromString("base"))) return NULL;
	Py_RETURN_NONE;
}

// NumPy keeps the owner of an array's memory alive, but lets it be closed or resized. A view of the owner stops that.
static void hold_owner(PyObject *array, Py_buffer *view) {
	PyObject *owner = PyObject_GetAttr(array, arrays.base_name);
	if (owner && owner != Py_None && PyObject_TypeCheck(owner, (PyTypeObject *)arrays.ndarray)) {
		hold_owner(owner, view);
	} else if (!owner || (PyObject_CheckBuffer(owner) && PyObject_GetBuffer(owner, view, PyBUF_FULL_RO))) {
		PyErr_Clear();
	}
	Py_XDECREF(owner);
}

PyObject *silvic_hold_owner(PyObject *module, PyObject *array) {
	Py_buffer view = {0};
	hold_owner(array, &view);
	PyObject *hold = view.obj ? PyMemoryView_FromObject(view.obj) : Py_NewRef(Py_None);
	PyBuffer_Release(&view);
	return hold;
}

typedef struct {
	Py_buffer data, owner;
} Held;

// Holds a contiguous array, and returns its elements if they are single, native values. A subclass can mean more than
// its buffer shows, as a masked array does, so it is not plain.
static const Element *hold(PyObject *array, int flags, Held *held) {
	if ((PyObject *)Py_TYPE(array) != arrays.ndarray) return NULL;
	if (PyObject_GetBuffer(array, &held->data, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | flags)) {
		PyErr_Clear();
		return NULL;
	}
	hold_owner(array, &held->owner);
	const char *format = held->data.format;
	if (*format == '@' || *format == '=' || *format == '<') format++;
	const Element *element = &arrays.elements[(unsigned char)*format];
	return format[0] && !format[1] && element->size && element->size == held->data.itemsize ? element : NULL;
}

static void let_go(Held *held) {
	if (held->data.obj) PyBuffer_Release(&held->data);
	if (held->owner.obj) PyBuffer_Release(&held->owner);
}

// The parameters that the fast path understands. Any other must be left out, or be None.
enum { A, OP, ROOT, OUT, OTHER, ROLES };
static const char *const role_names[OTHER] = {"a", "op", "root", "out"};

enum { MAX_PARAMETERS = 6 };

typedef struct {
	PyMethodDef definition;
	PyObject *function, *new_out, *names[MAX_PARAMETERS];
	int roles[MAX_PARAMETERS], parameters, positional, takes_array;
	uint8_t kind, default_op, stacks;
} Method;

// Sorts a call's arguments by role, and returns 0 unless that is all there is to them.
static int sort_arguments(const Method *m, PyObject *const *args, Py_ssize_t count, PyObject *names, PyObject **given) {
	if (count > m->positional) return 0;
	Py_ssize_t total = count + (names ? PyTuple_Size(names) : 0);
	for (Py_ssize_t i = 0; i < total; i++) {
		int place = i < count ? i : count;
		while (i >= count && place < m->parameters && m->names[place] != PyTuple_GetItem(names, i - count)) place++;
		if (place == m->parameters || (m->roles[place] == OTHER && args[i] != Py_None)) return 0;
		given[m->roles[place]] = args[i];
	}
	if (given[OUT] == Py_None) given[OUT] = NULL;
	return !m->takes_array || given[A];
}

static int read_numbers(const Group *group, PyObject **given, silvic_request *request) {
	if (given[OP]) {
		PyObject *number = PyUnicode_CheckExact(given[OP]) ? PyDict_GetItem(arrays.operators, given[OP]) : NULL;
		if (!number) return 0;
		request->op = PyLong_AsLong(number);
	}
	if (given[ROOT]) {
		int overflow;
		request->root = PyLong_CheckExact(given[ROOT]) ? PyLong_AsLongLongAndOverflow(given[ROOT], &overflow) : -1;
	}
	return 0 <= request->root && request->root < group->world_size;
}

// Whether a caller's out has the shape of the result, and does not overlap the input.
static int fits(const Method *m, const Group *group, const Py_buffer *in, const Py_buffer *out) {
	uintptr_t from = (uintptr_t)in->buf, to = (uintptr_t)out->buf;
	return in->ndim + m->stacks == out->ndim && (!m->stacks || out->shape[0] == group->world_size) &&
	       (!in->ndim || !memcmp(in->shape, out->shape + m->stacks, in->ndim * sizeof *in->shape)) &&
	       (from >= to + out->len || to >= from + in->len);
}

// Holds a call's arrays, and enters them in the request. Returns the one to write to, or NULL if they are not plain.
static PyObject *take_arrays(const Method *m, Group *group, PyObject **given, Held *in, Held *out, silvic_request *request) {
	PyObject *target = given[OUT] ? given[OUT] : given[A];
	int creates = m->new_out != Py_None && !given[OUT], in_place = m->new_out == Py_None && target == given[A];
	const Element *element = hold(given[A], in_place ? PyBUF_WRITABLE : 0, in);
	if (!element || (request->op && !(element->operators >> request->op & 1))) return NULL;
	target = creates ? PyObject_CallFunctionObjArgs(m->new_out, group, given[A], NULL) : Py_NewRef(target);
	if (!target) {
		// The Python function meets a shortage of memory again. An interrupt would be lost, and so stays pending.
		if (PyErr_ExceptionMatches(PyExc_MemoryError)) PyErr_Clear();
		return NULL;
	}
	if (!in_place && (hold(target, PyBUF_WRITABLE, out) != element || !(creates || fits(m, group, &in->data, &out->data)))) {
		Py_DECREF(target);
		return NULL;
	}
	request->dtype = element->dtype, request->shape = silvic_shape_of(&in->data);
	request->in = silvic_span_of(&in->data), request->out = in_place ? request->in : silvic_span_of(&out->data);
	return target;
}

static PyObject *call_function(const Method *m, PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names) {
	PyObject *positional = PyTuple_New(count + 1), *named = names ? PyDict_New() : NULL, *result = NULL;
	int ok = positional && (!names || named);
	for (Py_ssize_t i = 0; ok && i <= count; i++) PyTuple_SetItem(positional, i, Py_NewRef(i ? args[i - 1] : self));
	for (Py_ssize_t i = 0; ok && names && i < PyTuple_Size(names); i++) {
		ok = !PyDict_SetItem(named, PyTuple_GetItem(names, i), args[count + i]);
	}
	if (ok) result = PyObject_Call(m->function, positional, named);
	Py_XDECREF(positional);
	Py_XDECREF(named);
	return result;
}

static PyObject *enter(const Method *m, PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names) {
	Group *group = (Group *)self;
	silvic_request request = {.handle = group->handle, .kind = m->kind, .op = m->default_op};
	PyObject *given[ROLES] = {0}, *result = NULL;
	Held in, out;
	in.data.obj = in.owner.obj = out.data.obj = out.owner.obj = NULL;
	if (silvic_engine.usable && !group->copies_pending && sort_arguments(m, args, count, names, given) &&
	    read_numbers(group, given, &request)) {
		result = m->takes_array ? take_arrays(m, group, given, &in, &out, &request) : Py_NewRef(Py_None);
	}
	int status = result ? silvic_run(&request) : SILVIC_RAISED;
	let_go(&in);
	let_go(&out);
	if (status == SILVIC_DONE) return result;
	if (result) {
		Py_DECREF(result);
		return silvic_raise(self, &request, status);
	}
	if (!PyErr_Occurred()) return call_function(m, self, args, count, names);
	Py_XDECREF(silvic_skip(self, NULL));
	return NULL;
}

// A method in C is told nothing of itself, so each needs a function of its own.
#define EACH_METHOD(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11)
#define COUNT(i) +1
#define DEFINE(i) \
	static PyObject *enter_##i(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names) { \
		return enter(&methods[i], self, args, count, names); \
	}
#define LIST(i) (PyCFunction)(void (*)(void))enter_##i,

static Method methods[0 EACH_METHOD(COUNT)];
EACH_METHOD(DEFINE)

PyObject *silvic_with_fast_path(PyObject *module, PyObject *args) {
	static const PyCFunction entries[] = {EACH_METHOD(LIST)};
	static size_t used;
	PyObject *names;
	Method m = {.definition.ml_flags = METH_FASTCALL | METH_KEYWORDS};
	if (!PyArg_ParseTuple(args, "OssO!ibbOb", &m.function, &m.definition.ml_name, &m.definition.ml_doc, &PyTuple_Type, &names,
	                      &m.positional, &m.kind, &m.default_op, &m.new_out, &m.stacks)) return NULL;
	m.parameters = PyTuple_Size(names);
	// Only a reload of the package uses up the methods, and the function alone gives the same results.
	if (used == sizeof entries / sizeof *entries || m.parameters > MAX_PARAMETERS) return Py_NewRef(m.function);
	Py_INCREF(args); // for good, since the method points into them
	for (int i = 0; i < m.parameters; i++) {
		m.names[i] = PyTuple_GetItem(names, i);
		while (m.roles[i] < OTHER && PyUnicode_CompareWithASCIIString(m.names[i], role_names[m.roles[i]])) m.roles[i]++;
		m.takes_array |= m.roles[i] == A;
	}
	m.definition.ml_meth = entries[used];
	methods[used] = m;
	return PyDescr_NewMethod(silvic_group_type, &methods[used++].definition);
}
