//! TLS, and credentials on the HTTP port and in the commands.
