"""The one training step, the same on any number of devices."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from jaxrecon.config import OptimiserConfig, TrainConfig
from jaxrecon.methods import DEVICE_AXIS, Outcome, Step, Trainable, Weights
from jaxrecon.training.compiler import step_options
from jaxrecon.training.packing import Packed, pack, unpack


class TrainState(NamedTuple):
    """All that a run needs in order to continue."""

    weights: Weights
    optimiser: Any
    memory: Any
    step: Int[Array, ""]  # Steps taken.


type Metrics = dict[str, Float[Array, ""]]


def learning_rate(config: OptimiserConfig, step: Array, steps: int) -> Array:
    """The rate for a step, counted from 0."""
    progress = step / steps
    left = (1 + jnp.cos(jnp.pi * progress)) / 2 if config.decay == "cosine" else progress < config.drop_at
    warm = jnp.minimum((step + 1) / max(config.warm_up * steps, 1), 1)
    again = jnp.where(progress > config.drop_again_at, config.final_factor, 1)
    return config.learning_rate * warm * again * (config.final_factor + (1 - config.final_factor) * left)


def _adam(config: OptimiserConfig) -> optax.GradientTransformation:
    clip = optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity()
    adam = optax.chain(clip, optax.scale_by_adam())
    return optax.MultiSteps(adam, config.accumulate).gradient_transformation() if config.accumulate > 1 else adam


def _keys(config: TrainConfig) -> Array:
    """For the initial weights, and for the steps."""
    return jax.random.split(jax.random.key(config.seed))


def initial_state(method: Trainable, config: TrainConfig) -> TrainState:
    """Before the first step."""
    params, statistics, memory = method.initialise(_keys(config)[0])
    return TrainState(
        Weights(params, statistics, jnp.float32(0)), _adam(config.optimiser).init(params), memory, jnp.int32(0)
    )


def traced_initial_state(method: Trainable, config: TrainConfig) -> jax.stages.Traced:
    """Gives the state's shapes at once, and the state if it is compiled."""
    quickly = {"xla_backend_optimization_level": 0}  # It runs once, so optimising it would cost more than it saves.
    # A GPU would spend a minute on compiling and tuning kernels for it.
    on_host = "cpu" in (jax.config.values["jax_platforms"] or "cpu")
    place = jax.sharding.make_single_device_sharding(jax.local_devices(backend="cpu" if on_host else None)[0])
    return jax.jit(
        functools.partial(initial_state, method, config), out_shardings=place, compiler_options=quickly
    ).trace()


def gradients(
    method: Trainable, config: TrainConfig, phase: str, state: TrainState, constants: Any, batch: Mapping[str, Array]
) -> tuple[Any, Metrics, TrainState]:
    """The whole batch's gradient and metrics, from this device's share of it. Must run under the axis `DEVICE_AXIS`.

    The gradient has only the networks that the phase trains. The state comes back with the method's own updates.
    """
    weights = state.weights
    shared_key, batch_key = jax.random.split(jax.random.fold_in(_keys(config)[1], state.step))
    count = len(next(iter(batch.values())))
    places = jax.lax.axis_index(DEVICE_AXIS) * count + jnp.arange(count)
    step = Step(batch, state.memory, constants, shared_key, jax.vmap(jax.random.fold_in, (None, 0))(batch_key, places))

    def total(trained: dict[str, Any]) -> tuple[Array, Outcome]:
        outcome = method.losses(phase, weights._replace(params=weights.params | trained), step)
        return sum(outcome.losses.values(), jnp.float32(0)), outcome

    gradient, outcome = jax.grad(total, has_aux=True)({name: weights.params[name] for name in method.phases[phase]})
    gradient, losses, figures = jax.lax.pmean((gradient, outcome.losses, dict(outcome.figures)), DEVICE_AXIS)
    losses |= {"total": sum(losses.values(), jnp.float32(0))}
    metrics = {f"{phase}/{name}": value for name, value in losses.items()} | figures
    return (
        gradient,
        metrics,
        state._replace(weights=weights._replace(statistics=outcome.statistics), memory=outcome.memory),
    )


def packed(state: TrainState) -> TrainState:
    """As `train_step` takes it: the weights, and whatever the optimiser keeps for each weight, are `Packed`."""
    weights: Any = state.weights
    structure: Any = jax.tree.structure(weights.params)

    def like_params(node: Any) -> bool:
        return structure == jax.tree.structure(node)

    return state._replace(
        weights=weights._replace(params=pack(weights.params), statistics=pack(weights.statistics)),
        optimiser=jax.tree.map(lambda x: pack(x) if like_params(x) else x, state.optimiser, is_leaf=like_params),
    )


def train_step(
    method: Trainable, config: TrainConfig, phase: str, state: TrainState, constants: Any, batch: Mapping[str, Array]
) -> tuple[TrainState, Packed]:
    """One update, and its metrics. A network that the phase does not train coasts on Adam's momentum."""
    weights = unpack(state.weights)
    gradient, metrics, after = gradients(method, config, phase, state._replace(weights=weights), constants, batch)
    gradient = pack(optax.tree.zeros_like(weights.params) | gradient)
    place = weights.progress * config.steps if config.minutes else state.step
    rate = learning_rate(config.optimiser, place, config.steps)
    direction, optimiser = _adam(config.optimiser).update(gradient, state.optimiser)
    params = optax.tree.add_scale(state.weights.params, -rate, direction)
    weights = weights._replace(params=params, statistics=pack(after.weights.statistics))
    metrics |= {f"{phase}/gradient_norm": optax.tree.norm(gradient), "learning_rate": rate}
    return TrainState(weights, optimiser, after.memory, state.step + 1), pack(metrics)


def shared_out(batch: Mapping[str, Any], devices: int) -> dict[str, Any]:
    """With a leading axis of this process's devices."""
    return {key: array.reshape(devices, -1, *array.shape[1:]) for key, array in batch.items()}


def parallel_step(
    method: Trainable, config: TrainConfig, devices: list[Any]
) -> Callable[..., tuple[TrainState, Packed]]:
    """`train_step(phase, state, constants, batch)` for a batch that is `shared_out`. Consumes the state.

    Each phase is compiled by itself: inside a `lax.switch`, a convolution's gradient is 30 times slower on a CPU.
    """
    step = jax.pmap(
        functools.partial(train_step, method, config),
        DEVICE_AXIS,
        in_axes=(None, None, None, 0),
        out_axes=None,
        static_broadcasted_argnums=0,
        donate_argnums=1,
        devices=devices,
    )
    # `pmap` takes no options itself. Within `jit` it wants global arrays, which several processes do not pass.
    options = step_options(devices[0]) if jax.process_count() == 1 else {}
    return jax.jit(step, static_argnums=0, donate_argnums=1, compiler_options=options) if options else step
