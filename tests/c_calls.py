"""Calls the C API as a C program would."""

import ctypes
from ctypes import c_void_p

from brazen._library import library


def call(name, context):
    """Call a function that the package has no use for, and return its message if it fails."""
    status = ctypes.CFUNCTYPE(c_void_p, c_void_p)((f"brazen_context_{name}", library))(
        context._handle
    )
    message = library.brazen_status_message(status).decode() if status else None
    library.brazen_status_destroy(status)
    return message


def bind(context, name, tensor):
    library.brazen_context_bind_input(context._handle, name, tensor.to_c(), 1)
