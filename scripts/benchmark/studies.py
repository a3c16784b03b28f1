"""What the library adds to each call of a study, on functions that cost next to nothing."""

import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
from racing import cells, duration, figure, header, spread

import parallel_la as la

HERE = {"workers": 1, "seed": 1, "progress": False}


def bowl(params, rng):
    return float(np.square(params["x"] - 0.2).sum()) + 0.1 * rng.random()


def outputs(params, rng):
    return {"cost": bowl(params, rng), "wait": -params["x"].sum() + 0.1 * rng.random()}


def option(x, rng):
    return 0.1 * x + rng.normal(size=10)[x]


def box(size):
    return {"x": la.Real(0, 1, size=size)}


def search(space=None, f=bowl, **settings):
    return lambda: la.minimize(f, space or box(6), budget=2000, **(HERE | settings))


def on(pool):
    def study():
        with pool(2) as executor:
            return search(executor=executor, workers=2)()

    return study


def earlier(rows):
    points = np.random.default_rng(1).random((rows, 6))
    columns = {f"x[{i}]": points[:, i] for i in range(6)}
    return columns | {"value": np.square(points - 0.2).sum(1)}


STUDIES = {
    "`minimize`, 6 reals": search(),
    "100 reals": search(box(100)),
    "6 reals and a constraint": search(
        f=outputs, objective="cost", constraints={"wait": (None, -2)}
    ),
    "two linear limits": search(subject_to=["sum(x) <= 0.9", "x[0] >= x[1] + 0.1"]),
    "a limit that is a function": search(subject_to=lambda params: params["x"][:2].sum() < 0.3),
    "14 integers with a fixed sum": search(
        {"x": la.Integer(0, 12, size=14)}, subject_to="sum(x) == 50"
    ),
    "a `Simplex` of 8": search({"x": la.Simplex(8)}),
    "2,000 rows of `prior`": search(prior=earlier(2000)),
    "on 2 workers": search(workers=2),
    "the same, asynchronously": search(workers=2, asynchronous=True),
    "on an executor of 2 threads": on(ThreadPoolExecutor),
    "on one of 2 processes": on(ProcessPoolExecutor),
    "`trade_off`, 6 reals": lambda: la.trade_off(
        outputs, box(6), minimize=["cost", "wait"], budget=2000, **HERE
    ),
    "`select`, 10 options": lambda: la.select(option, range(10), tolerance=0.1, **HERE),
    "the same with `min_calls=5`": lambda: la.select(
        option, range(10), tolerance=0.1, min_calls=5, **HERE
    ),
    "`compare`, 10 options": lambda: la.compare(option, range(10), calls=2000, **HERE),
}


def studies(options):
    header("study", "calls", "time", "µs for each call")
    for name, study in STUDIES.items():
        calls, seconds = len(study().trials["step"]), []
        for _ in range(min(options.repeats, 3)):
            began = time.perf_counter()
            study()
            seconds.append(time.perf_counter() - began)
        cells(name, figure(calls), duration(seconds), spread([1e6 * x / calls for x in seconds]))
