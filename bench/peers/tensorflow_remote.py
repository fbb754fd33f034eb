"""TensorFlow's remote eager execution, with a server on loopback in a child process."""

import socket
import subprocess
import sys
from collections.abc import Callable
from functools import partial

import tensorflow as tf

from peers.worker import Sampler, serve, steady_sampler
from peers.workloads import Tensor

_REMOTE = "/job:worker/replica:0/task:0/device:CPU:0"
_LOCAL = "/job:localhost/replica:0/task:0/device:CPU:0"
_LARGE_FLOATS = 16 << 20


def _add(x: Tensor) -> Tensor:
    return tf.raw_ops.AddV2(x=x, y=x)


def _pipelined_add() -> Sampler:
    return steady_sampler(partial(_add, tf.ones([4])), lambda last: last.numpy())


def _round_trip() -> Sampler:
    x = tf.ones([4])
    return steady_sampler(lambda: _add(x).numpy())


def _call_round_trip() -> Sampler:
    x, w = tf.ones([1, 64]), tf.ones([64, 64])
    traced = tf.function(lambda y: tf.tanh(tf.nn.relu(y @ w) @ w), autograph=False)
    function = traced.get_concrete_function(x)
    return steady_sampler(lambda: function(x).numpy())


def _upload() -> Sampler:
    with tf.device(_LOCAL):
        x = tf.random.normal([_LARGE_FLOATS])

    def upload() -> Tensor:
        with tf.device(_LOCAL):
            fresh = tf.raw_ops.Identity(input=x)  # A new handle has no mirror.
        return tf.raw_ops.Identity(input=fresh)

    return steady_sampler(upload, lambda last: last[0].numpy())


def _download() -> Sampler:
    x = tf.random.normal([_LARGE_FLOATS])

    def download() -> Tensor:
        fresh = tf.raw_ops.Identity(input=x)
        with tf.device(_LOCAL):
            return tf.raw_ops.Identity(input=fresh)

    return steady_sampler(download, lambda last: last[0].numpy())


def _in_mode(is_synchronous: bool, build: Callable[[], Sampler]) -> Sampler:
    def sample(seconds: float) -> float:
        tf.config.experimental.set_synchronous_execution(is_synchronous)
        with tf.device(_REMOTE):
            return build()(seconds)

    return sample


def _serve_devices(address: str) -> None:
    tf.distribute.Server({"worker": [address]}, protocol="grpc").join()


def _time_cases() -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    builders = [_pipelined_add, _round_trip, _call_round_trip, _upload, _download]
    with subprocess.Popen([sys.executable, "-m", __spec__.name, address]) as server:
        tf.config.experimental_connect_to_host(address)
        serve(
            {
                f"{mode}/{build.__name__[1:]}": partial(_in_mode, mode == "eager", build)
                for mode in ("eager", "async")
                for build in builders
            }
        )
        server.kill()


if __name__ == "__main__":
    if len(sys.argv) > 1:
        _serve_devices(sys.argv[1])
    else:
        _time_cases()
