// The fast path: methods in C for calls on plain NumPy arrays, since a Python frame is a fifth of the cost of a small
// call. It refuses nothing. Whatever it is unsure of goes untouched to the method's Python function.
#include "shim.h"

#include <string.h>

// The parameters that the fast path understands. Any other must be left out, or be None.
enum { A, OP, ROOT, OUT, DEST, SOURCE, TAG, OTHER, ROLES };
static const char *const role_names[OTHER] = {"a", "op", "root", "out", "dest", "source", "tag"};

enum { MAX_PARAMETERS = 6 };

typedef struct {
	PyMethodDef definition;
	PyObject *function, *new_out, *names[MAX_PARAMETERS];
	int roles[MAX_PARAMETERS], parameters, positional;
	uint8_t takes[ROLES];
	uint8_t kind, default_op, stacks, deals;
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
	return !m->takes[A] || given[A];
}

// Reads a whole number from 0 to below a limit. One that is not given stays as it is.
static int read_below(PyObject *given, long long limit, int64_t *number) {
	int overflow;
	if (given) *number = PyLong_CheckExact(given) ? PyLong_AsLongLongAndOverflow(given, &overflow) : -1;
	return 0 <= *number && *number < limit;
}

static int read_numbers(const Group *group, PyObject **given, silvic_request *request) {
	if (given[OP]) {
		PyObject *number = PyUnicode_CheckExact(given[OP]) ? PyDict_GetItem(silvic_operators, given[OP]) : NULL;
		if (!number) return 0;
		request->op = PyLong_AsLong(number);
	}
	return read_below(given[ROOT], group->world_size, &request->root);
}

static int apart(silvic_span a, silvic_span b) { return a.address >= b.address + b.length || b.address >= a.address + a.length; }

// Whether a caller's out has the shape of the result, and does not overlap the input.
static int fits(const Method *m, const Group *group, const Held *in, const Held *out) {
	return in->dimensions + m->stacks == out->dimensions && (!m->stacks || out->shape[0] == group->world_size) &&
	       !memcmp(in->shape, out->shape + m->stacks, in->dimensions * sizeof *in->shape) && apart(in->data, out->data);
}

// Holds a call's arrays, and enters them in the request. Returns the one to write to, or NULL if they are not plain.
static PyObject *take_arrays(const Method *m, Group *group, PyObject **given, Held *in, Held *out, silvic_request *request) {
	PyObject *target = given[OUT] ? given[OUT] : given[A];
	int creates = m->new_out != Py_None && !given[OUT], in_place = m->new_out == Py_None && target == given[A];
	const Element *element = silvic_hold(given[A], in_place, in);
	if (!element || (request->op && !(element->operators >> request->op & 1))) return NULL;
	if (m->deals && (!in->dimensions || in->shape[0] % group->world_size)) return NULL;
	target = creates ? PyObject_CallFunctionObjArgs(m->new_out, group, given[A], NULL) : Py_NewRef(target);
	if (!target) {
		// The Python function meets a shortage of memory again. An interrupt would be lost, and so stays pending.
		if (PyErr_ExceptionMatches(PyExc_MemoryError)) PyErr_Clear();
		return NULL;
	}
	if (!in_place && (silvic_hold(target, 1, out) != element || !(creates || fits(m, group, in, out)))) {
		Py_DECREF(target);
		return NULL;
	}
	request->dtype = element->dtype, request->shape = (silvic_span){(uintptr_t)in->shape, in->dimensions};
	request->in = in->data, request->out = in_place ? in->data : out->data;
	if (silvic_is_busy(group, request->in, WRITES_LATE) || silvic_is_busy(group, request->out, WRITES_LATE | MESSAGE_READS)) Py_CLEAR(target);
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

// Holds a message's arrays, and enters it in the request. Returns 0 unless all of it is plain.
static int take_message(const Method *m, const Group *group, PyObject **given, Held *in, Held *out, silvic_request *r) {
	const Element *element;
	r->sends = m->takes[DEST], r->receives = !r->sends || m->takes[OUT], r->dest = r->source = -1;
	if (!read_below(given[TAG], 1LL << 31, &r->tag)) return 0;
	if (m->takes[SOURCE] && !read_below(given[SOURCE], group->world_size, &r->source)) return 0;
	if (r->sends) {
		if (!read_below(given[DEST], group->world_size, &r->dest) || !(element = silvic_hold(given[A], 0, in))) return 0;
		r->dtype = element->dtype, r->in = in->data, r->shape = (silvic_span){(uintptr_t)in->shape, in->dimensions};
	}
	if (r->receives) {
		PyObject *target = given[r->sends ? OUT : A];
		if (!target || !(element = silvic_hold(target, 1, out))) return 0;
		r->out_dtype = element->dtype, r->out = out->data, r->out_shape = (silvic_span){(uintptr_t)out->shape, out->dimensions};
	}
	return apart(r->in, r->out) && !silvic_is_busy(group, r->in, WRITES | WRITES_LATE) && !silvic_is_busy(group, r->out, -1);
}

static PyObject *enter_message(const Method *m, PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names) {
	Group *group = (Group *)self;
	silvic_request request = {.handle = group->handle};
	PyObject *given[ROLES] = {0}, *result = NULL;
	Held in, out;
	in.array = out.array = NULL;
	int plain = silvic_engine.usable && sort_arguments(m, args, count, names, given) &&
	            take_message(m, group, given, &in, &out, &request);
	int status = plain ? silvic_run_in(group, &request) : SILVIC_RAISED;
	if (status == SILVIC_DONE) {
		result = !request.receives ? Py_NewRef(Py_None) : m->takes[SOURCE] ? Py_NewRef(out.array) : PyLong_FromLongLong(request.source);
	}
	silvic_let_go(&in);
	silvic_let_go(&out);
	if (!plain) return call_function(m, self, args, count, names);
	return status == SILVIC_DONE ? result : silvic_raise(self, &request, status);
}

static PyObject *enter(const Method *m, PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names) {
	if (m->takes[TAG]) return enter_message(m, self, args, count, names);
	Group *group = (Group *)self;
	silvic_request request = {.handle = group->handle, .kind = m->kind, .op = m->default_op};
	PyObject *given[ROLES] = {0}, *result = NULL;
	Held in, out;
	in.array = out.array = NULL;
	if (silvic_engine.usable && sort_arguments(m, args, count, names, given) && read_numbers(group, given, &request)) {
		result = m->takes[A] ? take_arrays(m, group, given, &in, &out, &request) : Py_NewRef(Py_None);
	}
	int status = result ? silvic_run_writing(group, &request, result) : SILVIC_RAISED;
	silvic_let_go(&in);
	silvic_let_go(&out);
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
	PyTypeObject *owner;
	Method m = {.definition.ml_flags = METH_FASTCALL | METH_KEYWORDS};
	if (!PyArg_ParseTuple(args, "O!OssO!ibbObb", &PyType_Type, &owner, &m.function, &m.definition.ml_name, &m.definition.ml_doc,
	                      &PyTuple_Type, &names, &m.positional, &m.kind, &m.default_op, &m.new_out, &m.stacks, &m.deals)) return NULL;
	m.parameters = PyTuple_Size(names);
	// Only a reload of the package uses up the methods, and the function alone gives the same results.
	if (used == sizeof entries / sizeof *entries || m.parameters > MAX_PARAMETERS) return Py_NewRef(m.function);
	Py_INCREF(args); // for good, since the method points into them
	for (int i = 0; i < m.parameters; i++) {
		m.names[i] = PyTuple_GetItem(names, i);
		while (m.roles[i] < OTHER && PyUnicode_CompareWithASCIIString(m.names[i], role_names[m.roles[i]])) m.roles[i]++;
		m.takes[m.roles[i]] = 1;
	}
	m.definition.ml_meth = entries[used];
	methods[used] = m;
	return PyDescr_NewMethod(owner, &methods[used++].definition);
}
