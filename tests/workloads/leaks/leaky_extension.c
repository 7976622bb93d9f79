/* A Python extension whose one function leaks 16 KiB. */
#include <Python.h>

static PyObject *remember(PyObject *module, PyObject *unused)
{
    (void)module;
    (void)unused;
    return PyLong_FromVoidPtr(malloc(16384));
}

static PyMethodDef methods[] = {{"remember", remember, METH_NOARGS, NULL}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "leaky_extension",
                             .m_methods = methods};

PyMODINIT_FUNC PyInit_leaky_extension(void)
{
    return PyModule_Create(&module);
}
