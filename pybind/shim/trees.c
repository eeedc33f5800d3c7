// Sends rows down LightGBM's trees, to count them at each leaf or to add up their scores. LightGBM's own prediction takes
// a row at a time, and is five times slower. This splits a block of rows that is in cache, one node at a time.
#include "shim.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// A node comes after its parent. A negative child is the complement of a leaf's number within its tree.
typedef struct {
	double threshold;
	int32_t feature, left, right, decision, first_word, words; // the last two place its set of categories
} Node;

enum { CATEGORICAL = 1, DEFAULT_LEFT = 2, MISSING_ZERO = 4, MISSING_NAN = 8 };
enum { FLOAT32, FLOAT64, SPARSE };
enum { MAX_BLOCK = 4096 };

typedef struct {
	const void *values;
	const int64_t *starts;  // of a sparse matrix's rows
	const int32_t *columns; // of its values, sorted within each row
	Py_ssize_t row_step, column_step;
} Matrix;

static inline double value_at(const Matrix *m, int kind, Py_ssize_t row, int feature) {
	if (kind == FLOAT32) return ((const float *)m->values)[row * m->row_step + feature * m->column_step];
	if (kind == FLOAT64) return ((const double *)m->values)[row * m->row_step + feature * m->column_step];
	int64_t low = m->starts[row], high = m->starts[row + 1];
	while (low < high) {
		int64_t middle = (low + high) / 2;
		if (m->columns[middle] == feature) return ((const double *)m->values)[middle];
		if (m->columns[middle] < feature) low = middle + 1;
		else high = middle;
	}
	return 0;
}

static inline int goes_left(const Node *node, const uint32_t *words, int plain, int nan_left, double value) {
	if (plain) return (value <= node->threshold) | (nan_left & (value != value));
	if (node->decision & CATEGORICAL) {
		if (!(value > -1 && value < 32.0 * node->words)) return 0;
		return words[node->first_word + (int)value / 32] >> (int)value % 32 & 1;
	}
	return fabs(value) > (double)1e-35f ? value <= node->threshold : nan_left;
}

// Moves the rows that go left to the front, and returns how many they are.
static inline __attribute__((always_inline)) int split(Matrix m, int kind, int plain, Node node, const uint32_t *words,
                                                       Py_ssize_t first, uint16_t *rows, int count) {
	uint16_t right[MAX_BLOCK];
	int lefts = 0, nan_left = node.decision & (MISSING_ZERO | MISSING_NAN) ? !!(node.decision & DEFAULT_LEFT) : 0 <= node.threshold;
	for (int i = 0; i < count; i++) {
		int row = rows[i];
		rows[lefts] = right[i - lefts] = row;
		lefts += goes_left(&node, words, plain, nan_left, value_at(&m, kind, first + row, node.feature));
	}
	memcpy(rows + lefts, right, (count - lefts) * sizeof *rows);
	return lefts;
}

typedef struct {
	int start, count;
} Range;

typedef struct {
	Matrix matrix;
	int kind;
	const Node *nodes;
	const uint32_t *words;
	const double *leaf_values;
	int64_t *counts; // by leaf
	double *scores;  // by row, or NULL
	Range *ranges;   // by node, for one tree
} Walk;

static void walk_tree(const Walk *w, const Node *nodes, int size, Py_ssize_t first_leaf, Py_ssize_t first, int count) {
	uint16_t rows[MAX_BLOCK];
	for (int i = 0; i < count; i++) rows[i] = i;
	w->ranges[0] = (Range){0, count};
	for (int i = 0; i < size; i++) {
		Range r = w->ranges[i];
#define SPLIT(kind, plain) split(w->matrix, kind, plain, nodes[i], w->words, first, rows + r.start, r.count)
		int lefts = nodes[i].decision & (CATEGORICAL | MISSING_ZERO) ? SPLIT(w->kind, 0)
		            : w->kind == FLOAT32                             ? SPLIT(FLOAT32, 1)
		            : w->kind == FLOAT64                             ? SPLIT(FLOAT64, 1)
		                                                             : SPLIT(SPARSE, 1);
		Range sides[] = {{r.start, lefts}, {r.start + lefts, r.count - lefts}};
		for (int side = 0; side < 2; side++) {
			int child = side ? nodes[i].right : nodes[i].left;
			if (child >= 0) {
				w->ranges[child] = sides[side];
				continue;
			}
			w->counts[first_leaf + ~child] += sides[side].count;
			for (int j = 0; w->scores && j < sides[side].count; j++) {
				w->scores[first + rows[sides[side].start + j]] += w->leaf_values[first_leaf + ~child];
			}
		}
	}
}

static int address(PyObject *number, void *pointer) {
	*(void **)pointer = PyLong_AsVoidPtr(number);
	return !PyErr_Occurred();
}

PyObject *silvic_walk_trees(PyObject *module, PyObject *args) {
	Walk w;
	Matrix *m = &w.matrix;
	Py_ssize_t rows, block, trees, most_nodes;
	const int64_t *sizes; // in nodes; a tree has one more leaf
	if (!PyArg_ParseTuple(args, "(iO&O&O&nn)nn(nnO&O&O&O&)O&O&", &w.kind, address, &m->values, address, &m->starts, address,
	                      &m->columns, &m->row_step, &m->column_step, &rows, &block, &trees, &most_nodes, address, &sizes,
	                      address, &w.nodes, address, &w.words, address, &w.leaf_values, address, &w.counts, address,
	                      &w.scores)) return NULL;
	if (!(w.ranges = malloc((most_nodes + 1) * sizeof(Range)))) return PyErr_NoMemory();
	block = block < MAX_BLOCK ? block : MAX_BLOCK;
	Py_BEGIN_ALLOW_THREADS
	for (Py_ssize_t first = 0; first < rows; first += block) {
		for (Py_ssize_t tree = 0, node = 0; tree < trees; node += sizes[tree++]) {
			walk_tree(&w, w.nodes + node, sizes[tree], node + tree, first, rows - first < block ? rows - first : block);
		}
	}
	Py_END_ALLOW_THREADS
	free(w.ranges);
	Py_RETURN_NONE;
}
