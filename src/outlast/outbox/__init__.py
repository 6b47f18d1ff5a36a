"""A client's requests, kept on disk and sent until the server has them."""
