#pragma once

// Older releases of Abseil include <ciso646>, of which GCC warns.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wcpp"
#include <grpcpp/grpcpp.h>                  // IWYU pragma: export
#include <grpcpp/impl/service_type.h>       // IWYU pragma: export
#include <grpcpp/support/method_handler.h>  // IWYU pragma: export
#include <grpcpp/support/sync_stream.h>     // IWYU pragma: export
#pragma GCC diagnostic pop
