// The memory that a group's unfinished async calls use, indexed so that a new call need not walk them all.
#include "shim.h"

// A node of a treap that is ordered by start, and then by the node's own address.
struct Busy {
	uintptr_t start, end, reach; // reach is the highest end in this subtree
	uint64_t priority;
	int use;
	PyObject *array;
	Busy *child[2];
};

static Busy *with_reach(Busy *node) {
	node->reach = node->end;
	for (int side = 0; side < 2; side++) {
		if (node->child[side] && node->child[side]->reach > node->reach) node->reach = node->child[side]->reach;
	}
	return node;
}

static int side_of(const Busy *node, const Busy *root) {
	return node->start != root->start ? node->start > root->start : (uintptr_t)node > (uintptr_t)root;
}

static Busy *inserted(Busy *root, Busy *node) {
	if (!root) return with_reach(node);
	int side = side_of(node, root);
	Busy *top = root->child[side] = inserted(root->child[side], node);
	if (top->priority <= root->priority) return with_reach(root);
	root->child[side] = top->child[!side];
	top->child[!side] = with_reach(root);
	return with_reach(top);
}

static Busy *joined(Busy *left, Busy *right) {
	if (!left || !right) return left ? left : right;
	if (left->priority > right->priority) return left->child[1] = joined(left->child[1], right), with_reach(left);
	return right->child[0] = joined(left, right->child[0]), with_reach(right);
}

static Busy *removed(Busy *root, const Busy *node) {
	if (root == node) return joined(root->child[0], root->child[1]);
	int side = side_of(node, root);
	root->child[side] = removed(root->child[side], node);
	return with_reach(root);
}

// Appends the arrays that meet a span to a list, and returns -1 if that fails. With no list, it returns 1 at the first.
static int visit(const Busy *node, silvic_span span, PyObject *list) {
	for (; node && node->reach > span.address; node = node->child[1]) {
		int result = visit(node->child[0], span, list);
		if (result || node->start >= span.address + span.length) return result;
		if (node->end > span.address && (result = list ? PyList_Append(list, node->array) : 1)) return result;
	}
	return 0;
}

static int visit_uses(const Group *group, silvic_span span, int uses, PyObject *list) {
	int result = 0;
	for (int use = 0; use < USES && span.length && !result; use++) {
		if (uses >> use & 1 && group->busy[use]) result = visit(group->busy[use], span, list);
	}
	return result;
}

int silvic_is_busy(const Group *group, silvic_span span, int uses) { return visit_uses(group, span, uses, NULL); }

PyObject *silvic_occupy(PyObject *self, PyObject *args) {
	static uint64_t random;
	PyObject *array;
	int use;
	silvic_span span;
	if (!PyArg_ParseTuple(args, "Oi", &array, &use) || !silvic_bounds(array, &span)) return NULL;
	Busy *node = PyMem_Malloc(sizeof *node), **root = &((Group *)self)->busy[use = __builtin_ctz(use)];
	PyObject *key = node ? PyLong_FromVoidPtr(node) : PyErr_NoMemory();
	if (!key) return PyMem_Free(node), NULL;
	random = random * 6364136223846793005u + 1442695040888963407u;
	*node = (Busy){span.address, span.address + span.length, 0, random, use, Py_NewRef(array)};
	*root = inserted(*root, node);
	return key;
}

PyObject *silvic_vacate(PyObject *self, PyObject *key) {
	Busy *node = PyLong_AsVoidPtr(key);
	if (!node) return NULL;
	Busy **root = &((Group *)self)->busy[node->use];
	*root = removed(*root, node);
	Py_DECREF(node->array);
	PyMem_Free(node);
	Py_RETURN_NONE;
}

PyObject *silvic_occupants(PyObject *self, PyObject *args) {
	PyObject *array, *list;
	int uses;
	silvic_span span;
	if (!PyArg_ParseTuple(args, "Oi", &array, &uses) || !silvic_bounds(array, &span) || !(list = PyList_New(0))) return NULL;
	if (visit_uses((Group *)self, span, uses, list)) Py_CLEAR(list);
	return list;
}
