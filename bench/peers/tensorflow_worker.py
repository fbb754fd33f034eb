"""TensorFlow, eager, as a graph and through XLA: python -m peers.tensorflow_worker THREADS"""

import sys
from functools import partial

import tensorflow as tf

from peers.worker import Mode, serve, workload_cases
from peers.workloads import Ops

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
)

MODES: dict[str, Mode] = {
    "eager": lambda function: function,
    "function": partial(tf.function, autograph=False),
    "xla": partial(tf.function, autograph=False, jit_compile=True),
}

if __name__ == "__main__":
    tf.config.threading.set_intra_op_parallelism_threads(int(sys.argv[1]))
    serve(workload_cases(OPS, MODES))
