"""TensorFlow, eager, as a graph and through XLA: python -m peers.tensorflow_worker THREADS"""

import sys
from functools import partial

import tensorflow as tf

from peers.worker import Mode, serve, workload_cases
from peers.workloads import Ops, Tensor


def _channels_last(x: Tensor) -> Tensor:
    """TensorFlow's CPU kernels for images take no other order."""
    return tf.transpose(x, (0, 2, 3, 1))


def _channels_first(x: Tensor) -> Tensor:
    return tf.transpose(x, (0, 3, 1, 2))


def _padded_conv(x: Tensor, weight: Tensor, groups: int) -> Tensor:
    conv, axes = (
        (tf.nn.conv2d, (2, 3, 1, 0)) if groups == 1 else (tf.nn.depthwise_conv2d, (2, 3, 0, 1))
    )
    return _channels_first(conv(_channels_last(x), tf.transpose(weight, axes), [1] * 4, "SAME"))


def _layer_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return tf.nn.batch_normalization(x, *tf.nn.moments(x, [-1], keepdims=True), bias, gain, 1e-5)


def _attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return tf.nn.softmax(tf.matmul(q, k, transpose_b=True) * q.shape[-1] ** -0.5) @ v


OPS = Ops(
    from_numpy=tf.constant,
    tanh=tf.tanh,
    sigmoid=tf.sigmoid,
    relu=tf.nn.relu,
    rsqrt=tf.math.rsqrt,
    row_softmax=lambda x: tf.nn.softmax(x),
    row_mean=lambda x: tf.reduce_mean(x, -1, keepdims=True),
    sum=tf.reduce_sum,
    matmul_transposed=lambda a, b: tf.matmul(a, b, transpose_b=True),
    transpose=tf.transpose,
    row_argmax=lambda x: tf.argmax(x, -1),
    row_cumulative_sum=lambda x: tf.cumsum(x, -1),
    row_sort=lambda x: tf.sort(x),
    take=tf.gather,
    layer_norm=_layer_norm,
    padded_conv=_padded_conv,
    halve_by_max=lambda x: _channels_first(tf.nn.max_pool2d(_channels_last(x), 2, 2, "VALID")),
    attention=_attention,
)

MODES: dict[str, Mode] = {
    "eager": lambda function: function,
    "function": partial(tf.function, autograph=False),
    "xla": partial(tf.function, autograph=False, jit_compile=True),
}

if __name__ == "__main__":
    tf.config.threading.set_intra_op_parallelism_threads(int(sys.argv[1]))
    serve(workload_cases(OPS, MODES))
