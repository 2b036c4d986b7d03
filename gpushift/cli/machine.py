"""What `gpushift info` prints. It needs no extra."""

import json

import gpushift as gs


def print_info(*, as_json: bool, warm: bool) -> None:
    if warm:
        from gpushift.cli.warm import warm_caches

        warm_caches()
    found = gs.info()
    if as_json:
        print(json.dumps(found, indent=2))
        return
    cards = [
        f"{c['name']}, {c['memory'] / 2**30:.0f} GiB, capability {c['capability']}" for c in found["gpus"]
    ]
    sections = {
        "Versions": found["versions"],
        "Devices": {
            "cpu": f"{found['workers']} threads",
            "cuda": "; ".join(cards) or f"none. {found['gpu_problem']}",
            "auto": "cuda" if cards else "cpu",
        },
        "The path that each kind of array takes": found["paths"],
    }
    for title, rows in sections.items():
        print(title, *(f"  {name:<14}{value}" for name, value in rows.items()), sep="\n")
