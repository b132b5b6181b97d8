"""PPO learns to balance CartPole. `vmap` runs many carts, `scan` runs time, and a whole update is one compiled call.

dsl check --strict examples/ppo.py
python examples/ppo.py
"""

import math
from typing import Annotated, Any

import optax
from jaxtyping import Bool, Float32, Int32, PRNGKeyArray

import dsl
from dsl import Tensor, nn

# The physics and the limits of Gymnasium's CartPole-v1.
GRAVITY, CART_MASS, POLE_MASS, HALF_LENGTH, FORCE, TICK = 9.8, 1.0, 0.1, 0.5, 10.0, 0.02
MAX_POSITION, MAX_ANGLE, MAX_TIME = 2.4, math.radians(12), 500

CARTS, STEPS, EPOCHS, MINIBATCHES, UPDATES = 32, 128, 4, 8, 150
DISCOUNT, TRACE_DECAY, CLIP, ENTROPY_BONUS = 0.99, 0.95, 0.2, 0.01
OPTIMIZER = optax.chain(
    optax.clip_by_global_norm(0.5), optax.adam(optax.linear_schedule(3e-3, 0, UPDATES * EPOCHS * MINIBATCHES))
)

Scalar = Float32[Tensor, ""]


@dsl.record
class Cart:
    observation: Float32[Tensor, "4"]
    """The cart's position and speed, and the pole's angle and spin."""
    time: Int32[Tensor, ""]


def reset(key: PRNGKeyArray) -> Cart:
    return Cart(dsl.random.uniform(key, (4,), minval=-0.05, maxval=0.05), dsl.tensor(0))


def push(cart: Cart, action: Int32[Tensor, ""]) -> tuple[Cart, Bool[Tensor, ""]]:
    """The cart one tick after a push to the left (0) or the right (1), and whether the episode is over."""
    _, speed, angle, spin = cart.observation
    sin, cos, mass = dsl.sin(angle), dsl.cos(angle), CART_MASS + POLE_MASS
    drive = (dsl.where(action == 1, FORCE, -FORCE) + POLE_MASS * HALF_LENGTH * spin**2 * sin) / mass
    spin_rate = (GRAVITY * sin - cos * drive) / (HALF_LENGTH * (4 / 3 - POLE_MASS * cos**2 / mass))
    speed_rate = drive - POLE_MASS * HALF_LENGTH * spin_rate * cos / mass
    seen, time = cart.observation + TICK * dsl.stack([speed, speed_rate, spin, spin_rate]), cart.time + 1
    return Cart(seen, time), (abs(seen[0]) > MAX_POSITION) | (abs(seen[2]) > MAX_ANGLE) | (time >= MAX_TIME)


@dsl.record
class Agent:
    actor: Annotated[nn.MLP[dsl.f32], dsl.dims(d_in=4, d_out=2)]
    critic: Annotated[nn.MLP[dsl.f32], dsl.dims(d_in=4, d_out=1)]

    @staticmethod
    @dsl.typed(where="hidden >= 1")
    def init(key: PRNGKeyArray, hidden: int) -> "Agent":
        actor_key, critic_key = dsl.random.split(key)
        return Agent(nn.MLP.init(actor_key, 4, hidden, 2), nn.MLP.init(critic_key, 4, hidden, 1))

    def policy(self, observation: Float32[Tensor, "4"]) -> Float32[Tensor, "2"]:
        """The log-probability of each action."""
        return dsl.log_softmax(self.actor(observation))

    def value(self, observation: Float32[Tensor, "4"]) -> Scalar:
        """The discounted return from here, scaled so that balancing for ever is worth 1."""
        return self.critic(observation)[0]


@dsl.record
class Step:
    observation: Float32[Tensor, "4"]
    action: Int32[Tensor, ""]
    log_probability: Scalar
    value: Scalar
    advantage: Scalar


def advantages(
    values: Float32[Tensor, "steps"], done: Bool[Tensor, "steps"], last_value: Scalar
) -> Float32[Tensor, "steps"]:
    """Generalised advantage estimation, where each step earns `1 - DISCOUNT`."""

    def look_back(later: tuple[Tensor, Tensor], now: tuple[Tensor, Tensor]) -> tuple[tuple[Tensor, Tensor], Tensor]:
        (next_value, next_advantage), (value, is_done) = later, now
        future = dsl.where(is_done, 0.0, DISCOUNT * (next_value + TRACE_DECAY * next_advantage))
        advantage = (1 - DISCOUNT) + future - value
        return (value, advantage), advantage

    return dsl.scan(look_back, (last_value, dsl.zeros(())), (values, done), reverse=True)[1]


@dsl.typed
def play(key: PRNGKeyArray, agent: Agent, cart: Cart, steps: int) -> tuple[Cart, Annotated[Step, dsl.dims("steps")]]:
    """Run one cart for some steps, and start it again whenever an episode ends."""

    def act(cart: Cart, key: PRNGKeyArray) -> tuple[Cart, tuple[Step, Tensor]]:
        action_key, reset_key = dsl.random.split(key)
        policy = agent.policy(cart.observation)
        action = dsl.random.categorical(action_key, policy)
        moved, done = push(cart, action)
        step = Step(cart.observation, action, policy[action], agent.value(cart.observation), dsl.zeros(()))
        return dsl.tree.map(lambda new, old: dsl.where(done, new, old), reset(reset_key), moved), (step, done)

    cart, history = dsl.scan(act, cart, dsl.random.split(key, steps))
    rollout, done = history
    return cart, dsl.tree.replace(rollout, advantage=advantages(rollout.value, done, agent.value(cart.observation)))


def loss(agent: Agent, batch: Annotated[Step, dsl.dims("batch")]) -> Scalar:
    mean, spread = batch.advantage.mean(), dsl.std(batch.advantage) + 1e-8

    def of_step(step: Step) -> Tensor:
        policy, gain = agent.policy(step.observation), (step.advantage - mean) / spread
        ratio = dsl.exp(policy[step.action] - step.log_probability)
        objective = dsl.minimum(ratio * gain, dsl.clip(ratio, 1 - CLIP, 1 + CLIP) * gain)
        entropy = -(dsl.exp(policy) * policy).sum()
        error = agent.value(step.observation) - (step.value + step.advantage)
        return error**2 - objective - ENTROPY_BONUS * entropy

    return dsl.vmap(of_step, "batch")(batch).mean()


Carts = Annotated[Cart, dsl.dims("carts")]
Moments = Annotated[optax.OptState, dsl.like("agent", through=OPTIMIZER.init)]


@dsl.jit
def update(
    key: PRNGKeyArray, agent: Agent, moments: Moments, carts: Carts
) -> tuple[Annotated[Agent, dsl.like("agent")], Moments, Carts]:
    """Play with every cart, and then learn from those steps in shuffled minibatches."""
    play_key, shuffle_key = dsl.random.split(key)
    count = carts.time.shape[0]
    play_all = dsl.vmap(play, "carts", in_axes={"agent": None})
    carts, rollouts = play_all(dsl.random.split(play_key, count), agent, carts, STEPS)
    steps = dsl.tree.map(lambda x: dsl.rearrange(x, "carts steps ... -> (carts steps) ..."), rollouts)

    def learn(learner: tuple[Any, optax.OptState], chosen: Tensor) -> tuple[tuple[Any, optax.OptState], None]:
        agent, moments = learner
        gradient = dsl.grad(loss)(agent, dsl.tree.map(lambda x: x[chosen], steps))
        changes, moments = OPTIMIZER.update(gradient, moments)
        return (optax.apply_updates(agent, changes), moments), None

    orders = dsl.vmap(dsl.random.permutation)(dsl.random.split(shuffle_key, EPOCHS), count * STEPS)
    (agent, moments), _ = dsl.scan(learn, (agent, moments), orders.reshape(EPOCHS * MINIBATCHES, -1))
    return agent, moments, carts


@dsl.jit
def evaluate(key: PRNGKeyArray, agent: Agent) -> Scalar:
    """The return of one episode, in which each action is drawn from the policy."""

    def act(state: tuple[Cart, Tensor]) -> tuple[Cart, Tensor]:
        cart, _ = state
        now = dsl.random.fold_in(action_key, cart.time)
        return push(cart, dsl.random.categorical(now, agent.policy(cart.observation)))

    reset_key, action_key = dsl.random.split(key)
    cart, _ = dsl.while_loop(lambda state: ~state[1], act, (reset(reset_key), dsl.tensor(False)))
    return cart.time.astype(dsl.f32)


def main(seed: int = 0, updates: int = UPDATES) -> float:
    """Train an agent, and give its mean return over 100 episodes."""
    agent_key, carts_key, train_key, test_key = dsl.random.split(dsl.random.key(seed), 4)
    agent: Any = Agent.init(agent_key, 64)
    moments, carts = OPTIMIZER.init(agent), dsl.vmap(reset, "carts")(dsl.random.split(carts_key, CARTS))
    evaluate_all, score = dsl.vmap(evaluate, "episodes", in_axes={"agent": None}), 0.0
    for number in range(1, updates + 1):
        agent, moments, carts = update(dsl.random.fold_in(train_key, number), agent, moments, carts)
        if number % 10 == 0 or number == updates:
            score = evaluate_all(dsl.random.split(dsl.random.fold_in(test_key, number), 100), agent).mean().item()
            print(f"{number * CARTS * STEPS:>7,} steps: mean return {score:5.1f} of {MAX_TIME}")
    return score


if __name__ == "__main__":
    main()
