// Adds to gopy's module the one thing that gopy cannot do: to pass buffers by address, and hold them for a whole call.
#include "shim.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

// The struct module's character for a buffer's elements, or 0 if they are not single, native values.
static char format_of(const Py_buffer *view) {
	const char *format = view->format ? view->format : "B";
	if (*format == '@' || *format == '=' || *format == '<') format++;
	return format[0] && !format[1] ? format[0] : 0;
}

// Whether target has the type and shape of the result, and does not overlap source.
static int fits(long long kind, const Py_buffer *source, const Py_buffer *target) {
	if (kind == KIND_REDUCE_SCATTER) return 1; // whose target Python has just made
	uintptr_t from = (uintptr_t)source->buf, to = (uintptr_t)target->buf;
	int extra = kind == KIND_ALLGATHER; // the engine checks the length of that axis
	return format_of(source) == format_of(target) && source->itemsize == target->itemsize &&
	       source->ndim + extra == target->ndim &&
	       (!source->ndim || !memcmp(source->shape, target->shape + extra, source->ndim * sizeof *source->shape)) &&
	       (from >= to + target->len || to >= from + source->len);
}

// A subclass can mean more than its buffer shows, as a masked array does; so Python must see it first.
static int is_subclass(PyObject *object) { return !!(PyType_GetFlags(Py_TYPE(object)) & Py_TPFLAGS_HEAPTYPE); }

// Aborts the group over the pending exception, so that the peers learn of it and the engine lets go of the buffers.
static void abort_for_exception(long long handle) {
	PyObject *type, *value, *traceback;
	PyErr_Fetch(&type, &value, &traceback);
	PyObject *name = PyType_GetName((PyTypeObject *)type);
	const char *text = name ? PyUnicode_AsUTF8AndSize(name, NULL) : NULL;
	char reason[128];
	snprintf(reason, sizeof reason, "it was interrupted by %s", text ? text : "an exception");
	Py_XDECREF(name);
	Py_BEGIN_ALLOW_THREADS
	bridge_Abort(handle, reason, 0);
	Py_END_ALLOW_THREADS
	PyErr_Restore(type, value, traceback);
}

// Resumes a paused call until it is over. At each pause it runs signal handlers and then attend(handle, status),
// which returns None, or the larger buffer that the status asks for.
long long silvic_finish(long long handle, long long status, PyObject *attend) {
	Py_buffer room = {0};
	do {
		Py_buffer larger = {0};
		PyObject *answer = PyErr_CheckSignals() ? NULL : PyObject_CallFunction(attend, "LL", handle, status);
		int raised = !answer || (answer != Py_None && PyObject_GetBuffer(answer, &larger, PyBUF_WRITABLE));
		Py_XDECREF(answer);
		if (raised) {
			abort_for_exception(handle);
			status = STATUS_RAISED;
			break;
		}
		Py_BEGIN_ALLOW_THREADS
		status = bridge_Resume(handle, (intptr_t)larger.buf, larger.len);
		Py_END_ALLOW_THREADS
		if (larger.obj) {
			PyBuffer_Release(&room);
			room = larger;
		}
	} while (status > STATUS_DONE);
	PyBuffer_Release(&room);
	return status;
}

// Go's threads do not survive a fork, so in a child every call is unusual, and Python then says why.
static int forked;

static void note_fork(void) { forked = 1; }

enum { HANDLE, KIND, OP, FORMAT, ROOT, COUNTS, NUMBERS };

static long long run(const long long number[NUMBERS], PyObject *from, PyObject *to, PyObject *attend) {
	const int readable = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT, in_place = from == to;
	Py_buffer target = {0}, separate = {0}, *source = in_place ? &target : &separate;
	long long status = STATUS_UNUSUAL;
	if (forked || (!number[FORMAT] && (is_subclass(to) || (!in_place && is_subclass(from)))) ||
	    PyObject_GetBuffer(to, &target, readable | PyBUF_WRITABLE) ||
	    (!in_place && PyObject_GetBuffer(from, source, readable))) {
		PyErr_Clear();
	} else if (number[FORMAT] || in_place || fits(number[KIND], source, &target)) {
		long long format = number[FORMAT] ? number[FORMAT] : format_of(source);
		Py_BEGIN_ALLOW_THREADS
		status = bridge_Start(number[HANDLE], number[KIND], number[OP], format, number[ROOT], number[COUNTS], source->itemsize,
		                      (intptr_t)source->buf, source->len, (intptr_t)target.buf, target.len,
		                      (intptr_t)source->shape, source->ndim);
		Py_END_ALLOW_THREADS
		if (status > STATUS_DONE && status != STATUS_UNUSUAL) status = silvic_finish(number[HANDLE], status, attend);
	}
	if (separate.obj) PyBuffer_Release(&separate);
	PyBuffer_Release(&target);
	return status;
}

// See _core.pyi.
static PyObject *call(PyObject *module, PyObject *const *args, Py_ssize_t count) {
	if (count != NUMBERS + 3) return PyErr_Format(PyExc_TypeError, "call takes %d arguments", NUMBERS + 3);
	long long number[NUMBERS];
	for (int i = 0; i < NUMBERS; i++) {
		if ((number[i] = PyLong_AsLongLong(args[i])) == -1 && PyErr_Occurred()) return NULL;
	}
	long long status = run(number, args[NUMBERS], args[NUMBERS + 1], args[NUMBERS + 2]);
	return status == STATUS_RAISED ? NULL : PyLong_FromLongLong(status);
}

// Two methods are in C, since a Python frame is a fifth of the cost of a small call.
static struct {
	PyObject *in_python, *attend, *number_name, *shortcut_name;
} shortcut;

// Returns a group's handle from one of its attributes, or -1.
static long long handle_of(PyObject *group, PyObject *name) {
	PyObject *number = PyObject_GetAttr(group, name);
	long long handle = number ? PyLong_AsLongLong(number) : -1;
	Py_XDECREF(number);
	return handle;
}

static PyObject *conclude(PyObject *group, long long status, PyObject *result) {
	if (status == STATUS_DONE) return Py_NewRef(result);
	return status == STATUS_RAISED ? NULL : PyObject_CallMethod(group, "_raise", "L", status);
}

static PyObject *barrier(PyObject *self, PyObject *unused) {
	long long handle = handle_of(self, shortcut.number_name), status = STATUS_UNUSUAL;
	if (handle < 0) return NULL;
	if (!forked) {
		Py_BEGIN_ALLOW_THREADS
		status = bridge_Start(handle, KIND_BARRIER, 0, 'B', 0, 0, 1, 0, 0, 0, 0, 0, 1);
		Py_END_ALLOW_THREADS
		if (status > STATUS_DONE) status = silvic_finish(handle, status, shortcut.attend);
	}
	return conclude(self, status, Py_None);
}

// Takes group.allreduce(a), the commonest call of all, and passes any other on to Python.
static PyObject *allreduce(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names) {
	if (count == 1 && !names) {
		long long number[NUMBERS] = {[HANDLE] = handle_of(self, shortcut.shortcut_name), [KIND] = KIND_ALLREDUCE, [OP] = OP_SUM};
		if (number[HANDLE] < 0) return NULL;
		long long status = number[HANDLE] ? run(number, args[0], args[0], shortcut.attend) : STATUS_UNUSUAL;
		if (status != STATUS_UNUSUAL) return conclude(self, status, args[0]);
	}
	PyObject *positional = PyTuple_New(count + 1), *named = names ? PyDict_New() : NULL, *result = NULL;
	int ok = positional && (!names || named);
	for (Py_ssize_t i = 0; ok && i <= count; i++) PyTuple_SetItem(positional, i, Py_NewRef(i ? args[i - 1] : self));
	for (Py_ssize_t i = 0; ok && names && i < PyTuple_Size(names); i++) {
		ok = !PyDict_SetItem(named, PyTuple_GetItem(names, i), args[count + i]);
	}
	if (ok) result = PyObject_Call(shortcut.in_python, positional, named);
	Py_XDECREF(positional);
	Py_XDECREF(named);
	return result;
}

// See _core.pyi.
static PyObject *accelerate(PyObject *module, PyObject *args) {
	static PyMethodDef methods[] = {
	    {"allreduce", (PyCFunction)(void (*)(void))allreduce, METH_FASTCALL | METH_KEYWORDS},
	    {"barrier", barrier, METH_NOARGS},
	};
	PyTypeObject *type;
	if (!PyArg_ParseTuple(args, "O!OOss", &PyType_Type, &type, &shortcut.in_python, &shortcut.attend,
	                      &methods[0].ml_doc, &methods[1].ml_doc)) return NULL;
	Py_INCREF(args); // for good, since the methods point into them
	if (!(shortcut.number_name = PyUnicode_InternFromString("_number"))) return NULL;
	if (!(shortcut.shortcut_name = PyUnicode_InternFromString("_shortcut"))) return NULL;
	return Py_BuildValue("NN", PyDescr_NewMethod(type, &methods[0]), PyDescr_NewMethod(type, &methods[1]));
}

int silvic_add_shim(PyObject *module) {
	static PyMethodDef functions[] = {
	    {"call", (PyCFunction)(void (*)(void))call, METH_FASTCALL},
	    {"accelerate", accelerate, METH_VARARGS},
	    {"lightgbm_begin", silvic_lightgbm_begin, METH_VARARGS},
	    {"lightgbm_end", silvic_lightgbm_end, METH_NOARGS},
	    {0},
	};
	pthread_atfork(NULL, NULL, note_fork);
	return PyModule_AddFunctions(module, functions);
}
