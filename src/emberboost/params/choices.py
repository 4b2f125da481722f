"""The words that the choice parameters take, with all of LightGBM's spellings."""

from emberboost.params.spec import Choice

_L2 = "regression_l2 mean_squared_error mse"
_RMSE = "l2_root root_mean_squared_error"
_ONE_VS_ALL = "multiclass_ova ova ovr"
_XENDCG = "xendcg xe_ndcg xe_ndcg_mart xendcg_mart"
_NOTHING = "none null na"
_XGBOOST = (
    "reg:logistic binary:logistic binary:logitraw binary:hinge reg:squaredlogerror reg:pseudohubererror "
    "reg:absoluteerror reg:quantileerror reg:expectileerror survival:cox survival:aft rank:ndcg rank:map rank:pairwise"
)

OBJECTIVES = Choice(
    {
        "regression": f"l2 rmse {_L2} {_RMSE}",
        "regression_l1": "l1 mean_absolute_error mae",
        "huber": "",
        "fair": "",
        "poisson": "",
        "quantile": "",
        "expectile": "",
        "mape": "mean_absolute_percentage_error",
        "gamma": "",
        "tweedie": "",
        "binary": "",
        "multiclass": "softmax",
        "multiclassova": _ONE_VS_ALL,
        "multi:softprob": "",
        "multi:softmax": "",
        "cross_entropy": "xentropy",
        "cross_entropy_lambda": "xentlambda",
        "lambdarank": "",
        "rank_xendcg": _XENDCG,
        "normal": "",
        "lognormal": "",
        "student_t": "",
        "gamma_distribution": "",
        "negative_binomial": "",
        "cox": "",
        "aft": "",
        **dict.fromkeys(_XGBOOST.split(), ""),
        "custom": _NOTHING,
    }
)

# An objective's name is a spelling of its own metric. "custom" stands for no built-in metric.
METRICS = Choice(
    {
        "l2": f"regression {_L2}",
        "rmse": _RMSE,
        "l1": "regression_l1 mean_absolute_error mae reg:absoluteerror",
        "r2": "",
        "huber": "",
        "fair": "",
        "poisson": "",
        "quantile": "reg:quantileerror",
        "expectile": "reg:expectileerror",
        "mape": "mean_absolute_percentage_error",
        "gamma": "",
        "gamma_deviance": "",
        "tweedie": "",
        "binary_logloss": "binary",
        "binary_error": "binary:hinge",
        "auc": "binary:logitraw",
        "average_precision": "",
        "multi_logloss": f"multiclass softmax multiclassova {_ONE_VS_ALL}",
        "multi_error": "",
        "mlogloss": "multi:softprob multi:softmax",
        "merror": "",
        "auc_mu": "",
        "cross_entropy": "xentropy reg:logistic binary:logistic",
        "cross_entropy_lambda": "xentlambda",
        "kullback_leibler": "kldiv",
        "ndcg": f"lambdarank rank_xendcg {_XENDCG} rank:ndcg rank:pairwise",
        "map": "mean_average_precision rank:map",
        "normal": "",
        "lognormal": "",
        "student_t": "",
        "gamma_distribution": "",
        "negative_binomial": "",
        "cox": "",
        "aft": "",
        "concordance": "",
        "interval_accuracy": "",
        "xgboost:rmsle": "reg:squaredlogerror",
        "xgboost:mphe": "reg:pseudohubererror",
        "xgboost:cox-nloglik": "survival:cox",
        "xgboost:ndcg": "",
        "xgboost:tweedie-nloglik": "",
        "survival:aft": "",
        "custom": _NOTHING,
    },
    closed=False,
)

MULTICLASS_OBJECTIVES = frozenset({"multiclass", "multiclassova", "multi:softprob", "multi:softmax"})
MULTICLASS_METRICS = frozenset({"multi_logloss", "multi_error", "mlogloss", "merror", "auc_mu"})

BOOSTING = Choice({"gbdt": "gbrt", "dart": "", "rf": "random_forest", "goss": ""})
DEVICES = Choice.of("auto", "cpu", "gpu", "cuda", "opencl", "rocm", "sycl")
TASKS = Choice(
    {"train": "training", "predict": "prediction test", "refit": "refit_tree", "save_binary": "", "convert_model": ""}
)
TREE_LEARNERS = Choice(
    {"serial": "", "feature": "feature_parallel", "data": "data_parallel", "voting": "voting_parallel"}
)
