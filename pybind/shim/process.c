// What Go's runtime needs of the process that it shares with Python and other libraries.
#include "shim.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>

static int lacks_signal_stack(const struct sigaction *action) {
	return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN && !(action->sa_flags & SA_ONSTACK);
}

// A handler without SA_ONSTACK runs on whichever stack its signal interrupts, and overflows a goroutine's small one. Go
// adds the flag to the handlers that it finds as it loads. This adds it to those that were installed since.
void silvic_mend_handlers(void) {
	for (int number = 1; number < NSIG; number++) {
		struct sigaction ours, replaced;
		if (sigaction(number, NULL, &ours) || !lacks_signal_stack(&ours)) continue;
		ours.sa_flags |= SA_ONSTACK;
		if (sigaction(number, &ours, &replaced) || replaced.sa_handler == ours.sa_handler) continue;
		// Another thread installed a handler between the two calls, and that one must stay.
		replaced.sa_flags |= SA_ONSTACK;
		sigaction(number, &replaced, NULL);
	}
}

PyObject *silvic_mend_signal_handlers(PyObject *module, PyObject *unused) {
	silvic_mend_handlers();
	Py_RETURN_NONE;
}

enum { SMALL_STACK = 256 << 10 };

static void *pass_through(void *gate) {
	pthread_mutex_lock(gate);
	pthread_mutex_unlock(gate);
	return NULL;
}

// Each thread waits at the gate until all have started. Returns pthread_create's error, if any.
static int start_threads(long count, const pthread_attr_t *attributes, pthread_mutex_t *gate) {
	pthread_t thread;
	int error = count > 0 ? pthread_create(&thread, attributes, pass_through, gate) : 0;
	if (error || count <= 0) {
		pthread_mutex_unlock(gate);
		return error;
	}
	error = start_threads(count - 1, attributes, gate);
	pthread_join(thread, NULL);
	return error;
}

// Only a trial can tell, since the limits count the threads of other processes too. Python's own threads would each leave
// a large stack and a malloc arena behind.
PyObject *silvic_can_start_threads(PyObject *module, PyObject *number) {
	long count = PyLong_AsLong(number);
	if (PyErr_Occurred()) return NULL;
	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, SMALL_STACK);
	pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
	pthread_mutex_lock(&gate);
	int error = start_threads(count, &attributes, &gate);
	pthread_attr_destroy(&attributes);
	return PyBool_FromLong(error != EAGAIN);
}
