"""The ASGI server: connections, the threads that views run on, and the routes that need ASGI itself."""
