/* The Python module `_native`. Buffers arrive as addresses, because the stable ABI of Python 3.10
 * has no buffer protocol. Its callers check every size. */
#include <Python.h>

#include "heads.h"
#include "team.h"
#include "words.h"

/* setup.py defines SOURCE as a digest of this folder, by which extension.py sees a stale build. */
#define QUOTED(text) #text
#define STRING(macro) QUOTED(macro)

static int to_address(PyObject *number, void *address) {
    *(void **)address = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

static PyObject *py_kernels(PyObject *module, PyObject *unused) {
    PyObject *usable = PyDict_New();
    for (const Kernel *const *kernel = kernels; usable && *kernel; kernel++) {
        if (!(*kernel)->is_usable()) continue;
        PyObject *value = Py_BuildValue("NL", PyLong_FromVoidPtr((void *)*kernel),
                                        (long long)(*kernel)->panel_width);
        if (!value || PyDict_SetItemString(usable, (*kernel)->name, value)) Py_CLEAR(usable);
        Py_XDECREF(value);
    }
    return usable;
}

static PyObject *py_constants(PyObject *module, PyObject *unused) {
#define VALUE(name) #name, (int)name
#define SIZE(name) #name, (int)sizeof(name)
    return Py_BuildValue("{sisisisisisisisisisiss}", VALUE(GROUP), VALUE(PAD),
                         VALUE(MAX_THREADS), VALUE(DENSE_ROWS), SIZE(Layer), SIZE(Model),
                         SIZE(Call), SIZE(Row), SIZE(Dense), SIZE(Trees), "SOURCE", STRING(SOURCE));
}

static PyObject *py_pack(PyObject *module, PyObject *arguments) {
    void *kernel, *weights, *panels, *sums, *order;
    long long n_outputs, n_bytes;
    if (!PyArg_ParseTuple(arguments, "O&O&LLO&O&O&", to_address, &kernel, to_address, &weights,
                          &n_outputs, &n_bytes, to_address, &panels, to_address, &sums,
                          to_address, &order))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    pack(kernel, weights, n_outputs, n_bytes, panels, sums, order);
    Py_END_ALLOW_THREADS
    return Py_BuildValue("");
}

/* Make a call without the GIL, on a `team` of so many threads. */
#define ON_TEAM(n_threads, call) \
    Team team; \
    team_start(&team, n_threads); \
    Py_BEGIN_ALLOW_THREADS \
    call; \
    team_end(&team); \
    Py_END_ALLOW_THREADS

static PyObject *py_forward(PyObject *module, PyObject *arguments) {
    void *kernel, *call;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_address, &kernel, to_address, &call)) return NULL;
    ON_TEAM(((Call *)call)->n_threads, forward(kernel, call, &team));
    return Py_BuildValue("");
}

static PyObject *py_run_dense(PyObject *module, PyObject *arguments) {
    void *kernel, *dense;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_address, &kernel, to_address, &dense)) return NULL;
    ON_TEAM(((Dense *)dense)->n_threads, run_dense(kernel, dense, &team));
    return Py_BuildValue("");
}

static PyObject *py_find_trees(PyObject *module, PyObject *arguments) {
    void *trees;
    if (!PyArg_ParseTuple(arguments, "O&", to_address, &trees)) return NULL;
    ON_TEAM(((Trees *)trees)->n_threads, find_trees(trees, &team));
    return Py_BuildValue("");
}

static PyObject *py_decide_gaps(PyObject *module, PyObject *arguments) {
    PyObject *letters, *kinds, *cuts, *weights, *gold = NULL, *squares = NULL;
    if (!PyArg_ParseTuple(arguments, "SSYY|SY", &letters, &kinds, &cuts, &weights, &gold, &squares))
        return NULL;
    Text text = {PyByteArray_Size(cuts), (void *)PyBytes_AsString(letters),
                 (void *)PyBytes_AsString(kinds), (void *)PyByteArray_AsString(cuts),
                 (void *)PyByteArray_AsString(weights)};
    if (squares) {
        text.gold = (void *)PyBytes_AsString(gold);
        text.squares = (void *)PyByteArray_AsString(squares);
    }
    decide_gaps(&text);
    return Py_BuildValue("");
}

static PyMethodDef functions[] = {
    {"kernels", py_kernels, METH_NOARGS, "{name: (kernel, panel width)} for this CPU, fastest first"},
    {"constants", py_constants, METH_NOARGS, "The constants and struct sizes of native.h"},
    {"pack", py_pack, METH_VARARGS, "pack(kernel, weights, n_outputs, n_bytes, panels, sums, order)"},
    {"forward", py_forward, METH_VARARGS, "forward(kernel, call)"},
    {"run_dense", py_run_dense, METH_VARARGS, "run_dense(kernel, dense)"},
    {"find_trees", py_find_trees, METH_VARARGS, "find_trees(trees)"},
    {"decide_gaps", py_decide_gaps, METH_VARARGS,
     "decide_gaps(letters, kinds, cuts, weights[, gold, squares])"},
    {NULL, NULL, 0, NULL}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }
