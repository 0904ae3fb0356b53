import jax
import pytest

from credal_jax.routing import RoutingTable, Stage, routed_grad

LOSSES = {"product": lambda p, x: p["a"] * p["b"] * x, "square": lambda p, _: p["a"] ** 2}
PARAMS = {"a": 2.0, "b": 5.0, "idle": 1.0}


@pytest.mark.parametrize(
    ("routes", "expected"),
    [
        ({"product": "b", "square": "a"}, {"a": 4, "b": 6, "idle": 0}),
        ({"product": ("a", "b"), "square": "a"}, {"a": 19, "b": 6, "idle": 0}),
        ({"product": "a", "square": ()}, {"a": 15, "b": 0, "idle": 0}),
    ],
)
def test_a_loss_trains_only_where_it_is_routed(variant, routes, expected):
    assert jax.tree.map(float, variant(routed_grad(LOSSES, routes))(PARAMS, 3.0)) == expected


def test_mistaken_routes_are_refused():
    with pytest.raises(ValueError, match="each loss"):
        routed_grad(LOSSES, {"product": "a"})
    with pytest.raises(ValueError, match="typo"):
        routed_grad(LOSSES, {"product": "a", "square": "typo"})(PARAMS, 1.0)


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ((Stage(("a",), ("b",)), Stage(("b",))), "before that is frozen"),
        ((Stage(("a",)), Stage(("a",))), "one stage"),
        ((Stage(("a",)), Stage(("b",), routes={"loss": "a"})), "outside"),
    ],
)
def test_dependencies_run_one_way(stages, message):
    with pytest.raises(ValueError, match=message):
        RoutingTable(stages)
