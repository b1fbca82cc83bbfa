/* The Python module `_native`. Buffers arrive as addresses, because the stable ABI of Python 3.10
 * has no buffer protocol. Only structs.py and runtime.py may call it: they check the sizes. */
#define Py_LIMITED_API 0x030A0000
#include <Python.h>

#include "heads.h"
#include "native.h"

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
    return Py_BuildValue("{sisisisisisisisisi}", "DENSE_ROWS", DENSE_ROWS,
                         "GROUP", GROUP, "QUERIES", QUERIES, "PAD", PAD,
                         "MAX_THREADS", MAX_THREADS, "Layer", (int)sizeof(Layer), "Model",
                         (int)sizeof(Model), "Call", (int)sizeof(Call), "Row", (int)sizeof(Row));
}

static PyObject *py_pack(PyObject *module, PyObject *arguments) {
    void *kernel, *weights, *panels, *sums;
    long long n_outputs, n_inputs;
    if (!PyArg_ParseTuple(arguments, "O&O&LLO&O&", to_address, &kernel, to_address, &weights,
                          &n_outputs, &n_inputs, to_address, &panels, to_address, &sums))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    pack(kernel, weights, n_outputs, n_inputs, panels, sums);
    Py_END_ALLOW_THREADS
    return Py_BuildValue("");
}

static PyObject *py_forward(PyObject *module, PyObject *arguments) {
    void *kernel, *call;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_address, &kernel, to_address, &call)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    forward(kernel, call);
    Py_END_ALLOW_THREADS
    return Py_BuildValue("");
}

static PyObject *py_run_dense(PyObject *module, PyObject *arguments) {
    void *kernel, *call;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_address, &kernel, to_address, &call)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    run_dense(kernel, call);
    Py_END_ALLOW_THREADS
    return Py_BuildValue("");
}

static PyObject *py_find_trees(PyObject *module, PyObject *arguments) {
    void *call;
    if (!PyArg_ParseTuple(arguments, "O&", to_address, &call)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    find_trees(call);
    Py_END_ALLOW_THREADS
    return Py_BuildValue("");
}

static PyMethodDef functions[] = {
    {"kernels", py_kernels, METH_NOARGS, "{name: (kernel, panel width)} for this CPU, fastest first"},
    {"constants", py_constants, METH_NOARGS, "The constants and struct sizes of native.h"},
    {"pack", py_pack, METH_VARARGS, "pack(kernel, weights, n_outputs, n_inputs, panels, sums)"},
    {"forward", py_forward, METH_VARARGS, "forward(kernel, call)"},
    {"run_dense", py_run_dense, METH_VARARGS, "run_dense(kernel, dense)"},
    {"find_trees", py_find_trees, METH_VARARGS, "find_trees(trees)"},
    {NULL, NULL, 0, NULL}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }
