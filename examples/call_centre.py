"""Staff a call centre that SimPy simulates.

Callers wait for an agent in a queue of limited length, and hang up when their patience runs out.
Half of them can be served quickly. We choose the number of agents, the length of the queue, the
order of service, and how much agents hurry, which saves time but makes callers ring again.
"""

import simpy

import parallel_la as la

MINUTES, CALLS_A_MINUTE, PATIENCE = 120, 1.0, 4.0
WAGE, LINE, WAITING = 0.5, 0.01, 0.3  # for each minute
LOST, REPEAT = 8.0, 10.0  # for each call

SPACE = {
    "agents": la.Integer(1, 20),
    "lines": la.Integer(1, 40, log=True),
    "hurry": la.Real(1, 2),
    "order": la.Choice(["first come", "quick first", "slow first"]),
}


def cost(params, rng):
    """The cost of a minute, over one shift."""
    env = simpy.Environment()
    agents = simpy.PriorityResource(env, params["agents"])
    total = MINUTES * (WAGE * params["agents"] + LINE * params["lines"])

    def caller(arrival, work, patience):
        nonlocal total
        yield env.timeout(arrival)
        if len(agents.queue) >= params["lines"]:
            total += LOST
            return
        rank = {"first come": 0, "quick first": work > 4, "slow first": work <= 4}[params["order"]]
        with agents.request(rank) as turn:
            happened = yield turn | env.timeout(patience)
            total += WAITING * (env.now - arrival)
            if turn in happened:
                total += REPEAT * (params["hurry"] - 1) ** 2
                yield env.timeout(work / params["hurry"])
            else:
                total += LOST

    # Drawing every caller first, whatever the parameters, gives compared settings the same shift.
    for _ in range(rng.poisson(MINUTES * CALLS_A_MINUTE)):
        env.process(caller(rng.uniform(0, MINUTES), rng.exponential(6), rng.exponential(PATIENCE)))
    env.run()
    return total / MINUTES


if __name__ == "__main__":
    print(la.minimize(cost, SPACE, budget=600, seed=1))
