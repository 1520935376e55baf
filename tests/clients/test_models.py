"""Models, beside scikit-learn's on the data sets that it ships."""

import json

import numpy as np
import pytest
import servers
from sklearn import datasets, ensemble, linear_model
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

PEERS = {
    ("linear_learner", True): lambda: make_pipeline(StandardScaler(), linear_model.LogisticRegression()),
    ("linear_learner", False): linear_model.LinearRegression,
    ("xgboost", True): lambda: ensemble.GradientBoostingClassifier(random_state=0),
    ("xgboost", False): lambda: ensemble.GradientBoostingRegressor(random_state=0),
}


@pytest.fixture(scope="module")
def db():
    with servers.mayfly() as server:
        server.rows("""create table plans as select n::int, n % 7 as days, case when n % 10 > 0 then n % 5 end as calls,
            case n % 3 when 0 then 'basic' when 1 then 'o''pro ' end as plan, date '2031-01-01' + n::int % 9 as since,
            n % 3 = 1 as stays, 2.5 * (n % 7) + 1 as spend from generate_series(1, 300) n""")
        yield server


@pytest.mark.parametrize("kind", ["linear_learner", "xgboost"])
@pytest.mark.parametrize("name", ["breast_cancer", "wine", "diabetes"])
def test_the_score_on_held_out_rows_is_within_two_points_of_scikit_learns(db, name, kind):
    features, target = getattr(datasets, f"load_{name}")(return_X_y=True)
    is_classes, table = name != "diabetes", f"{name}_{kind}"
    columns = [f"x{at}" for at in range(features.shape[1])]
    db.rows(f"create table {table} (id int, y int, {', '.join(f'{it} float8' for it in columns)})")
    with db.link.cursor().copy(f"copy {table} from stdin") as copy:
        for at, row in enumerate(features.tolist()):
            copy.write_row([at, int(target[at]), *row])
    ours, theirs, columns = np.zeros(len(target)), np.zeros(len(target)), ", ".join(columns)
    for kept, held in KFold(3, shuffle=True, random_state=0).split(features):
        is_held = f"id in ({', '.join(map(str, held))})"
        db.rows(f"""drop model if exists m; create model m from (select y, {columns} from {table} where not {is_held})
            target y function predict model_type {kind}""")
        ours[held] = [y for (y,) in db.rows(f"select predict({columns}) from {table} where {is_held} order by id")]
        theirs[held] = PEERS[kind, is_classes]().fit(features[kept], target[kept]).predict(features[held])
    score = accuracy_score if is_classes else r2_score
    shown = float(dict(db.rows("show model m"))["validation:accuracy" if is_classes else "validation:r2"])
    print(f"{name} {kind}: {score(target, ours):.3f}, scikit-learn {score(target, theirs):.3f}, shown {shown:.3f}")
    assert score(target, ours) >= score(target, theirs) - 0.02
    assert abs(shown - score(target, ours)) < 0.15


def test_a_classifier_takes_text_dates_and_nulls_and_predicts_on_workers(db):
    db.rows("""create model churn from (select plan, calls, since, stays from plans) target stays function will_stay
        iam_role default problem_type binary_classification objective 'accuracy' settings (s3_bucket 'unused')""")
    db.rows("create table parts as select * from plans where n <= 100")
    db.rows("insert into parts select * from plans where n > 100")
    query = "select count(*) from parts where will_stay(plan, calls, since) = stays"
    assert db.rows(query) == db.rows(f"set fanout to 3; {query}") == [(300,)]
    assert "tasks=2" in str(db.rows(f"explain {query}"))
    odds = json.loads(db.rows("reset fanout; select will_stay_prob('o''pro', null, '2031-01-02')")[0][0])
    assert odds["labels"] == ["t", "f"] and sum(odds["probabilities"]) == pytest.approx(1)
    facts = dict(db.rows("show model churn"))
    assert [facts[it] for it in ("Model State", "Problem Type", "Held-out Rows")] == [
        "READY",
        "BinaryClassification",
        "300",
    ]
    assert ("public", "churn") in db.rows("show model all")
    db.rows("create view stayers as select will_stay(plan, calls, since) from plans")
    db.fails("drop function will_stay", "42809", "DROP MODEL")
    db.fails("alter function will_stay rename to other", "42809")
    db.rows("create user heir password disable; alter function will_stay owner to heir")
    assert db.rows("select count(distinct proowner) from pg_proc where proname like 'will_stay%'") == [(1,)]
    db.fails("drop model churn", "2BP01", "stayers")
    db.rows("drop model churn cascade")
    db.fails("select will_stay_prob('a', 1, '2031-01-01')", "42883")


def test_a_regression_gives_floats_and_a_new_model_is_not_answered_from_the_cache(db):
    for factor in (1, 3):
        db.rows(f"""set fanout to 2; drop model if exists spend; create model spend
            from (select days, spend * {factor} as y from plans) target y function spent
            settings (max_cells 400); reset fanout""")
        assert db.rows("select spent(4)") == [(pytest.approx(11 * factor, rel=0.01),)]
    assert dict(db.rows("show model spend"))["Training Rows"] == "200"
    db.fails("select spent_prob(4)", "42883")


def test_what_cannot_be_trained_is_refused_and_leaves_nothing(db):
    for source, clauses, state, cause in [
        ("plans", "target nothing", "42P17", '"nothing"'),
        ("(select days, stays from plans limit 5)", "target stays", "22023", "20 rows"),
        ("(select days, 1 as y from plans)", "target y", "22023", "only one value"),
        ("(select json_parse('1') as s, stays from plans)", "target stays", "0A000", "super"),
        ("plans", "target plan problem_type regression", "22023", "number"),
        ("plans", "target stays model_type mlp", "0A000", "MLP"),
        ("plans", "target stays auto off model_type xgboost hyperparameters default except (eta '7')", "22023", "ETA"),
        ("plans", "target stays settings (max_runtime 0)", "57014", "MAX_RUNTIME"),
    ]:
        db.fails(f"create model never from {source} function never {clauses}", state, cause)
    assert db.rows("select count(*) from pg_proc where proname like 'never%'") == [(0,)]


def test_training_and_predicting_each_take_a_grant(db):
    sql = "create model {0} from (select days, spend from plans) target spend function {0}_f model_type linear_learner"
    db.rows("create user ann password disable; " + sql.format("theirs"))
    for grant in ["create model", "select on plans"]:
        with db.acting_as("ann"):
            db.fails(sql.format("own"), "42501")
        db.rows(f"grant {grant} to ann")
    with db.acting_as("ann"):
        assert db.rows(sql.format("own") + "; show model all") == [("public", "own")]
        for denied in ["select theirs_f(1)", "show model theirs", "drop model theirs"]:
            db.fails(denied, "42501")
    db.rows("grant execute on model theirs to ann")
    with db.acting_as("ann"):
        assert db.rows("select round(theirs_f(2))") == [(6,)]
