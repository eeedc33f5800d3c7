// Adds to gopy's module the one thing that gopy cannot do: to pass buffers by address, and hold them for a whole call.
#include "shim.h"

#include <stdio.h>
#include <string.h>

// The struct module's character for a buffer's elements, or 0 if they are not single, native values.
static char format_of(const Py_buffer *view) {
	const char *format = view->format ? view->format : "B";
	if (*format == '@' || *format == '=' || *format == '<') format++;
	return format[0] && !format[1] ? format[0] : 0;
}

// Whether target has source's type and shape, and is either the same memory or apart from it.
static int fits(const Py_buffer *source, const Py_buffer *target) {
	uintptr_t from = (uintptr_t)source->buf, to = (uintptr_t)target->buf;
	return format_of(source) == format_of(target) && source->itemsize == target->itemsize &&
	       source->ndim == target->ndim &&
	       (!source->ndim || !memcmp(source->shape, target->shape, source->ndim * sizeof *source->shape)) &&
	       (from == to || from >= to + target->len || to >= from + source->len);
}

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
// which returns None, or the larger buffer that the status asks for. Returns NULL if either raises.
static PyObject *finish(long long handle, long long status, PyObject *attend) {
	Py_buffer room = {0};
	while (status > STATUS_DONE && status != STATUS_UNUSUAL) {
		Py_buffer larger = {0};
		PyObject *answer = PyErr_CheckSignals() ? NULL : PyObject_CallFunction(attend, "LL", handle, status);
		int raised = !answer || (answer != Py_None && PyObject_GetBuffer(answer, &larger, PyBUF_WRITABLE));
		Py_XDECREF(answer);
		if (raised) {
			abort_for_exception(handle);
			PyBuffer_Release(&room);
			return NULL;
		}
		Py_BEGIN_ALLOW_THREADS
		status = bridge_Resume(handle, (intptr_t)larger.buf, larger.len);
		Py_END_ALLOW_THREADS
		if (larger.obj) {
			PyBuffer_Release(&room);
			room = larger;
		}
	}
	PyBuffer_Release(&room);
	return PyLong_FromLongLong(status);
}

enum { HANDLE, KIND, OP, FORMAT, SOURCE, TARGET, ATTEND, ARGUMENTS };

// See _core.pyi.
static PyObject *call(PyObject *module, PyObject *const *args, Py_ssize_t count) {
	if (count != ARGUMENTS) return PyErr_Format(PyExc_TypeError, "call takes %d arguments", ARGUMENTS);
	long long number[SOURCE];
	for (int i = 0; i < SOURCE; i++) {
		if ((number[i] = PyLong_AsLongLong(args[i])) == -1 && PyErr_Occurred()) return NULL;
	}

	const int readable = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT, in_place = args[SOURCE] == args[TARGET];
	Py_buffer target = {0}, separate = {0}, *source = in_place ? &target : &separate;
	long long status = STATUS_UNUSUAL;
	if (PyObject_GetBuffer(args[TARGET], &target, readable | PyBUF_WRITABLE) ||
	    (!in_place && PyObject_GetBuffer(args[SOURCE], source, readable))) {
		PyErr_Clear();
	} else if (number[FORMAT] || in_place || fits(source, &target)) {
		long long format = number[FORMAT] ? number[FORMAT] : format_of(source);
		Py_BEGIN_ALLOW_THREADS
		status = bridge_Start(number[HANDLE], number[KIND], number[OP], format, source->itemsize,
		                      (intptr_t)source->buf, source->len, (intptr_t)target.buf, target.len,
		                      (intptr_t)source->shape, source->ndim);
		Py_END_ALLOW_THREADS
	}
	PyObject *result = finish(number[HANDLE], status, args[ATTEND]);
	PyBuffer_Release(&separate);
	PyBuffer_Release(&target);
	return result;
}

int silvic_add_shim(PyObject *module) {
	static PyMethodDef functions[] = {{"call", (PyCFunction)(void (*)(void))call, METH_FASTCALL, NULL}, {0}};
	return PyModule_AddFunctions(module, functions);
}
