"""Every parameter, once: validation, aliases, the model text and the reference page all read this table."""

from dataclasses import dataclass, fields
from typing import Any

from emberboost.params import choices
from emberboost.params.spec import Choice, Range, Section, Spec

POSITIVE = Range(above=0)
NOT_NEGATIVE = Range(at_least=0)
SHARE = Range(above=0, at_most=1)
PROBABILITY = Range(at_least=0, at_most=1)
_XGBOOST_RANKERS = "rank:ndcg rank:map rank:pairwise"
MAX_LEAVES = 131_072

core = Section("Core")
device = Section("Devices")
tree = Section("Tree shape and regularisation")
category = Section("Categorical splits")
sampling = Section("Sampling")
dart = Section("DART")
constraint = Section("Constraints and costs")
quantised = Section("Quantised gradients")
loss = Section("Objectives")
evaluation = Section("Metrics and early stopping")
binning = Section("Binning")
prediction = Section("Prediction", saved=False)
file = Section("Data files")
command = Section("Command line", saved=False)
network = Section("Many machines")
internal = Section("Accepted without effect")


@dataclass(frozen=True, repr=False)
class Params:
    """Checked parameters under their main names. Build one with `resolve_params`."""

    objective: str = core(
        "regression",
        "The loss to minimise. In Python it may also be a function.",
        "objective_type app application loss",
        choices.OBJECTIVES,
    )
    boosting: str = core(
        "gbdt",
        "How trees are combined: plain boosting, boosting with dropout, or a random forest. `goss` means `gbdt` with "
        "`data_sample_strategy=goss`.",
        "boosting_type boost",
        choices.BOOSTING,
    )
    num_iterations: int = core(
        100,
        "Boosting rounds. A round adds one tree for each output.",
        "num_iteration n_iter num_tree num_trees num_round num_rounds nrounds num_boost_round n_estimators max_iter",
        NOT_NEGATIVE,
    )
    learning_rate: float = core(0.1, "Each tree's leaf values are multiplied by this.", "shrinkage_rate eta", POSITIVE)
    num_parallel_tree: int = core(
        1,
        "Boosts a random forest: a round fits this many trees for each output to the same gradients, and averages "
        "them. The model counts each as an iteration.",
        "",
        POSITIVE,
        saved=False,
    )
    seed: int = core(
        0, "When given, sets each of the other seeds that is not given itself.", "random_seed random_state"
    )
    verbosity: int = core(1, "Below 0 is silent, 0 shows warnings, 1 information and progress, 2 debugging.", "verbose")
    saved_feature_importance_type: int = core(
        0,
        "The importances that the command line writes into a model file: 0 counts splits, 1 sums gains.",
        "",
        PROBABILITY,
    )
    refit_decay_rate: float = core(0.9, "The share of its old value that a leaf keeps in a refit.", "", PROBABILITY)

    device_type: str = device(
        "auto",
        "Where to run. `auto` takes a GPU if there is one and the job repays its start; `gpu` takes any vendor's. The"
        " model is the same on all.",
        "device",
        choices.DEVICES,
    )
    num_threads: int = device(
        0, "CPU threads; 0 or less uses every core available.", "num_thread nthread nthreads n_jobs"
    )
    gpu_device_id: int = device(-1, "Which GPU of its kind to use; -1 chooses.")
    gpu_platform_id: int = device(-1, "Which OpenCL platform to use; -1 chooses.")
    gpu_device_id_list: str = device(
        "", "On Dask: the GPUs that each machine's workers take in turn, by number, separated by commas."
    )
    num_gpu: int = device(
        1,
        "On Dask: if above 1, how many of each machine's GPUs its workers take in turn. Otherwise they take all.",
        "",
        POSITIVE,
    )
    histogram_pool_size: float = device(
        -1.0,
        "Megabytes for cached histograms; below 0 sizes the cache from the device. It changes speed, never the model.",
        "hist_pool_size",
    )
    device_memory_limit: float = device(
        -1.0,
        "The most device memory, in MB, that a fit's rows may take. Bins and other arrays over rows that do not fit "
        "stay in host memory and are read across the bus, which is slower and gives the same trees. Zero or less "
        "means the device's free memory.",
        saved=False,  # LightGBM would warn about it on loading any of our models.
    )
    force_col_wise: bool = device(
        False,
        "On the CPU, build histograms from the columns alone, which halves the memory that bins take. By default a "
        "row-major copy is kept too, unless memory is short or a large Dataset was built in passes.",
    )
    force_row_wise: bool = device(
        False,
        "On the CPU, always keep the row-major copy of the bins, which is faster. If `force_col_wise` is set too, "
        "that wins, with a warning.",
    )
    is_enable_sparse: bool = device(
        True,
        "Keep the bins of sparse input as their non-zeros, unless one cell in eight has one. If false, they take a "
        "byte for every cell. The trees are the same.",
        "is_sparse enable_sparse sparse",
    )
    enable_bundle: bool = device(
        True,
        "Let sparse columns share one byte a row if no row has a non-zero in two of them. The trees are the same.",
        "is_enable_bundle bundle",
    )

    num_leaves: int = tree(
        31,
        "Growth stops at this many leaves. Raise it for finer detail; lower it if the model overfits.",
        "num_leaf max_leaves max_leaf max_leaf_nodes",
        Range(at_least=2, at_most=MAX_LEAVES),
    )
    max_depth: int = tree(-1, "No leaf lies deeper than this; 0 or less sets no limit.")
    grow_policy: str = tree(
        "lossguide",
        "Which leaf is split next: the one that gains most, or with `depthwise` the leftmost of the highest level.",
        "",
        Choice.of("lossguide", "depthwise"),
        saved=False,
    )
    xgboost_trees: bool = tree(
        False,
        "Grow trees by XGBoost's rules: a tree without a split keeps its value, leaf values are float32, categories "
        "are ordered by their leaf values, vector leaves need a mean hessian, and the sizes of feature samples round "
        "down.",
        saved=False,
    )
    min_data_in_leaf: int = tree(
        20,
        "Every leaf keeps at least this many rows, counted exactly.",
        "min_data_per_leaf min_data min_child_samples min_samples_leaf",
        NOT_NEGATIVE,
    )
    min_sum_hessian_in_leaf: float = tree(
        1e-3,
        "Every leaf keeps at least this sum of hessians.",
        "min_sum_hessian_per_leaf min_sum_hessian min_hessian min_child_weight",
        NOT_NEGATIVE,
    )
    min_gain_to_split: float = tree(0.0, "A split must gain more than this.", "min_split_gain", NOT_NEGATIVE)
    lambda_l1: float = tree(0.0, "L1 penalty on leaf values.", "reg_alpha l1_regularization", NOT_NEGATIVE)
    lambda_l2: float = tree(0.0, "L2 penalty on leaf values.", "reg_lambda lambda l2_regularization", NOT_NEGATIVE)
    max_delta_step: float = tree(
        0.0,
        "Caps the size of a leaf value before the learning rate applies; 0 or less sets no cap.",
        "max_tree_output max_leaf_output",
    )
    path_smooth: float = tree(
        0.0, "Pulls a leaf's value towards its parent's, as if this many rows voted for the parent.", "", NOT_NEGATIVE
    )
    extra_trees: bool = tree(False, "Try one random threshold for each feature instead of all of them.", "extra_tree")
    extra_seed: int = tree(6, "Seed for the thresholds of `extra_trees`.")
    linear_tree: bool = tree(
        False, "Fit a linear model in each leaf, on the numeric features of its branch.", "linear_trees"
    )
    linear_lambda: float = tree(
        0.0, "L2 penalty on the coefficients of linear leaves.", "", NOT_NEGATIVE, needs="linear_tree=true"
    )

    categorical_feature: str = category(
        "",
        "Columns to treat as categories: numbers such as `0,3`, or `name:a,b`.",
        "cat_feature categorical_column cat_column categorical_features",
    )
    target_statistics: bool = category(
        False,
        "Replace each category of over 32 labels by the count and the out-of-fold mean label of each. The model "
        "stores them, so LightGBM cannot read it.",
        saved=False,
    )
    max_cat_to_onehot: int = category(
        4, "A feature with at most this many bins splits one category from the rest.", "", POSITIVE
    )
    max_cat_threshold: int = category(32, "At most this many categories go left in one split.", "", POSITIVE)
    min_data_per_group: int = category(
        100, "Rows needed between two candidate cuts of the sorted categories.", "", POSITIVE
    )
    cat_l2: float = category(10.0, "Added to `lambda_l2` in splits on sorted categories.", "", NOT_NEGATIVE)
    cat_smooth: float = category(
        10.0,
        "Damps rare categories when they are sorted, and leaves out those with fewer rows than this.",
        "",
        NOT_NEGATIVE,
    )

    data_sample_strategy: str = sampling(
        "bagging",
        "How rows are drawn: evenly, or favouring large gradients. `gradient_based` is XGBoost's rule: in every round, "
        "`bagging_fraction` of the rows, each with a chance in proportion to its gradient.",
        "",
        Choice.of("bagging", "goss", "gradient_based"),
    )
    bagging_fraction: float = sampling(
        1.0, "The share of rows that a tree sees. Needs `bagging_freq` above 0.", "sub_row subsample bagging", SHARE
    )
    pos_bagging_fraction: float = sampling(
        1.0,
        "The share of positive rows that a tree sees, for `binary`.",
        "pos_sub_row pos_subsample pos_bagging",
        SHARE,
        objectives="binary",
    )
    neg_bagging_fraction: float = sampling(
        1.0,
        "The share of negative rows that a tree sees, for `binary`.",
        "neg_sub_row neg_subsample neg_bagging",
        SHARE,
        objectives="binary",
    )
    bagging_freq: int = sampling(0, "Draw a new bag every this many rounds; 0 turns bagging off.", "subsample_freq")
    bagging_by_query: bool = sampling(False, "Draw whole queries instead of rows.")
    bagging_seed: int = sampling(3, "Seed for drawing rows.", "bagging_fraction_seed")
    top_rate: float = sampling(
        0.2,
        "GOSS keeps this share of rows, those with the largest gradients.",
        "",
        PROBABILITY,
        needs="data_sample_strategy=goss",
    )
    other_rate: float = sampling(
        0.1,
        "GOSS draws this share of rows from the others, and weights them up.",
        "",
        PROBABILITY,
        needs="data_sample_strategy=goss",
    )
    feature_fraction: float = sampling(
        1.0, "The share of features that a tree may use.", "sub_feature colsample_bytree", SHARE
    )
    feature_fraction_bylevel: float = sampling(
        1.0,
        "The share of its tree's features that the nodes of one depth may use.",
        "colsample_bylevel",
        SHARE,
        saved=False,
    )
    feature_fraction_bynode: float = sampling(
        1.0, "The share of its level's features that a node may use.", "sub_feature_bynode colsample_bynode", SHARE
    )
    feature_weights: tuple[float, ...] = sampling(
        (), "For each feature, how likely it is to be sampled. A dict by column name works too.", saved=False
    )
    feature_fraction_seed: int = sampling(2, "Seed for drawing features.")

    drop_rate: float = dart(
        0.1,
        "The share of earlier rounds left out while a new tree is fitted.",
        "rate_drop",
        PROBABILITY,
        needs="boosting=dart",
    )
    max_drop: int = dart(
        50, "At most this many rounds are left out at once; 0 or less sets no limit.", needs="boosting=dart"
    )
    skip_drop: float = dart(0.5, "The chance that a round leaves nothing out.", "", PROBABILITY, needs="boosting=dart")
    uniform_drop: bool = dart(False, "Choose the rounds evenly instead of by their weight.", needs="boosting=dart")
    xgboost_dart_mode: bool = dart(False, "Rescale trees by XGBoost's rule.", needs="boosting=dart")
    one_drop: bool = dart(False, "Leave out at least one round, unless skipping.", needs="boosting=dart", saved=False)
    normalize_type: str = dart(
        "tree",
        "A new tree weighs as much as each round that was left out, or with `forest` as much as all of them.",
        "",
        Choice.of("tree", "forest"),
        needs="boosting=dart",
        saved=False,
    )
    drop_seed: int = dart(4, "Seed for choosing the rounds.")

    monotone_constraints: tuple[int, ...] = constraint(
        (),
        "For each feature: 1 if predictions may only rise with it, -1 only fall, 0 either. A dict by column name "
        "works too.",
        "mc monotone_constraint monotonic_cst",
        Range(at_least=-1, at_most=1),
    )
    monotone_constraints_method: str = constraint(
        "basic",
        "How tightly leaves are bounded. Later methods give up less accuracy and take longer.",
        "monotone_constraining_method mc_method",
        Choice.of("basic", "intermediate", "advanced"),
        needs="monotone_constraints",
    )
    monotone_penalty: float = constraint(
        0.0,
        "Forbids splits on monotone features in this many top levels, and discourages them just below.",
        "monotone_splits_penalty ms_penalty mc_penalty",
        NOT_NEGATIVE,
        needs="monotone_constraints",
    )
    interaction_constraints: tuple[tuple[int, ...], ...] = constraint(
        (), "Groups of features, by number or name. A branch uses features of one group only.", "", NOT_NEGATIVE
    )
    feature_contri: tuple[float, ...] = constraint(
        (),
        "For each feature, a factor on the gains of its splits. A dict by column name works too.",
        "feature_contrib fc fp feature_penalty",
    )
    multi_strategy: str = constraint(
        "one_output_per_tree",
        "With several outputs or classes, `multi_output_tree` makes them share one tree's splits in each round.",
        "",
        Choice.of("one_output_per_tree", "multi_output_tree"),
        saved=False,  # LightGBM would warn about it on loading any of our models.
    )
    forcedsplits_filename: str = constraint(
        "",
        "A JSON file of splits that every tree starts with.",
        "fs forced_splits_filename forced_splits_file forced_splits",
    )
    cegb_tradeoff: float = constraint(1.0, "A factor on all three costs below.", "", NOT_NEGATIVE)
    cegb_penalty_split: float = constraint(
        0.0, "The cost of a split, for each row that passes through it.", "", NOT_NEGATIVE
    )
    cegb_penalty_feature_lazy: tuple[float, ...] = constraint(
        (), "For each feature, the cost for each row that needs it for the first time."
    )
    cegb_penalty_feature_coupled: tuple[float, ...] = constraint(
        (), "For each feature, the cost of its first use in the model."
    )

    use_quantized_grad: bool = quantised(False, "Round gradients and hessians to a few levels before summing them.")
    num_grad_quant_bins: int = quantised(4, "How many levels.", "", Range(at_least=2), needs="use_quantized_grad=true")
    quant_train_renew_leaf: bool = quantised(
        False, "Work out leaf values from the unrounded gradients.", needs="use_quantized_grad=true"
    )
    stochastic_rounding: bool = quantised(
        True,
        "Round up or down at random, without bias, instead of to the nearest level.",
        needs="use_quantized_grad=true",
    )

    num_class: int = loss(1, "The number of classes, for the multiclass objectives.", "num_classes", POSITIVE)
    boost_from_average: bool = loss(True, "Start from the best constant instead of from 0.")
    is_unbalance: bool = loss(
        False,
        "Weight the rarer class up until both weigh the same, for `binary` and `multiclassova`.",
        "unbalance unbalanced_sets",
        objectives="binary multiclassova",
    )
    scale_pos_weight: float = loss(
        1.0,
        "The weight of positive rows, for `binary` and `multiclassova`.",
        "",
        POSITIVE,
        objectives="binary multiclassova reg:logistic binary:logistic binary:logitraw",
    )
    sigmoid: float = loss(
        1.0,
        "The slope of the logistic curve, for `binary`, `multiclassova` and `lambdarank`.",
        "",
        POSITIVE,
        objectives="binary multiclassova lambdarank",
    )
    reg_sqrt: bool = loss(
        False,
        "Fit the signed square root of the label, and square the predictions.",
        objectives="regression regression_l1 fair quantile mape",
    )
    alpha: float | tuple[float, ...] = loss(
        0.9,
        "The level of `quantile` or `expectile`, or the residual at which `huber` turns linear.",
        "",
        POSITIVE,
        objectives="quantile expectile huber reg:quantileerror reg:expectileerror",
        metrics="quantile expectile huber",
    )
    fair_c: float = loss(1.0, "The scale of the `fair` loss.", "", POSITIVE, objectives="fair", metrics="fair")
    huber_slope: float = loss(
        1.0,
        "The scale of `reg:pseudohubererror`.",
        "",
        POSITIVE,
        saved=False,
        objectives="reg:pseudohubererror",
        metrics="xgboost:mphe",
    )
    poisson_max_delta_step: float = loss(
        0.7, "Shortens the steps of `poisson` by overstating its curvature.", "", POSITIVE, objectives="poisson"
    )
    tweedie_variance_power: float = loss(
        1.5,
        "Near 1 `tweedie` acts like `poisson`, near 2 like `gamma`.",
        "",
        Range(at_least=1, below=2),
        objectives="tweedie",
        metrics="tweedie xgboost:tweedie-nloglik",
    )
    aft_loss_distribution: str = loss(
        "normal",
        "The noise on the log of the time, for `aft`: the time is then lognormal, log-logistic or Weibull.",
        "",
        Choice.of("normal", "logistic", "extreme"),
        saved=False,
        objectives="aft survival:aft",
        metrics="aft survival:aft",
    )
    aft_loss_distribution_scale: float = loss(
        1.0,
        "The scale of that noise.",
        "",
        Range(at_least=1e-6, at_most=1e6),
        saved=False,
        objectives="aft survival:aft",
        metrics="aft survival:aft",
    )
    lambdarank_truncation_level: int = loss(
        30, "`lambdarank` counts a pair only if one of its rows ranks this high.", "", POSITIVE, objectives="lambdarank"
    )
    lambdarank_norm: bool = loss(
        True, "Even out the gradients of large and small queries.", objectives=f"lambdarank {_XGBOOST_RANKERS}"
    )
    lambdarank_pair_method: str = loss(
        "topk",
        "Which pairs the `rank:` objectives count: those with a row near the top, or all by how often a sample would "
        "hold them.",
        "",
        Choice.of("topk", "mean"),
        saved=False,
        objectives=_XGBOOST_RANKERS,
    )
    lambdarank_num_pair_per_sample: int = loss(
        0,
        "How many rows are near the top, or how many pairs each row samples; 0 means 32 or 1.",
        "",
        NOT_NEGATIVE,
        saved=False,
        objectives=_XGBOOST_RANKERS,
    )
    lambdarank_score_normalization: bool = loss(
        True,
        "The `rank:` objectives divide a pair's weight by its scores' distance.",
        saved=False,
        objectives=_XGBOOST_RANKERS,
    )
    ndcg_exp_gain: bool = loss(
        True,
        "The gain in `rank:ndcg` and `xgboost:ndcg` is 2^label - 1, or else the label itself.",
        saved=False,
        objectives="rank:ndcg",
        metrics="xgboost:ndcg",
    )
    lambdarank_position_bias_regularization: float = loss(
        0.0,
        "L2 penalty on the learned bias of each position.",
        "",
        NOT_NEGATIVE,
        objectives=f"lambdarank rank_xendcg {_XGBOOST_RANKERS}",
    )
    label_gain: tuple[float, ...] = loss(
        (),
        "The gain of each relevance label; 2^label - 1 unless given.",
        objectives="lambdarank rank_xendcg",
        metrics="ndcg",
    )
    objective_seed: int = loss(5, "Seed for `rank_xendcg`.", objectives="rank_xendcg")

    metric: tuple[str, ...] = evaluation(
        (),
        "What to measure on validation sets: the objective's own metric unless given; `None`, as a string, for "
        "nothing.",
        "metrics metric_types",
        choices.METRICS,
    )
    eval_at: tuple[int, ...] = evaluation(
        (),
        "The ranks at which `ndcg` and `map` are cut off; 1 to 5 unless given.",
        "ndcg_eval_at ndcg_at map_eval_at map_at",
        POSITIVE,
        metrics="ndcg map",
    )
    multi_error_top_k: int = evaluation(
        1,
        "`multi_error` counts a row as right if its class is among this many best.",
        "",
        POSITIVE,
        metrics="multi_error",
    )
    auc_mu_weights: tuple[float, ...] = evaluation(
        (), "The cost of each confusion for `auc_mu`: a class by class matrix, row after row.", metrics="auc_mu"
    )
    scores_are_logits: bool = evaluation(
        False,
        "Built-in metrics take a custom objective's scores through the logistic function, or softmax for several "
        "classes. `LGBMClassifier` sets it.",
        saved=False,
        objectives="custom",
    )
    early_stopping_round: int = evaluation(
        0,
        "Stop when a validation metric has not improved for this many rounds; 0 or less never stops.",
        "early_stopping_rounds early_stopping n_iter_no_change",
    )
    early_stopping_min_delta: float = evaluation(
        0.0, "A smaller change than this is not an improvement.", "", NOT_NEGATIVE
    )
    first_metric_only: bool = evaluation(False, "Only the first metric can stop training.")

    max_bin: int = binning(255, "A numeric feature gets at most this many bins.", "max_bins", Range(at_least=2))
    max_bin_by_feature: tuple[int, ...] = binning((), "`max_bin` for each feature.", "", Range(at_least=2))
    min_data_in_bin: int = binning(3, "A bin holds at least this many sampled rows.", "", POSITIVE)
    bin_construct_sample_cnt: int = binning(
        200_000, "Bin edges come from a sample of this many rows.", "subsample_for_bin", POSITIVE
    )
    data_random_seed: int = binning(1, "Seed for that sample.", "data_seed")
    use_missing: bool = binning(True, "Learn a direction for missing values. If false, they count as 0.")
    zero_as_missing: bool = binning(False, "Treat 0 as missing too.")
    forcedbins_filename: str = binning("", "A JSON file of bin edges that features must have.")

    start_iteration_predict: int = prediction(0, "The first round to predict with.")
    num_iteration_predict: int = prediction(-1, "How many rounds to predict with; 0 or less uses all.")
    predict_raw_score: bool = prediction(
        False, "Give scores before the objective's transform.", "is_predict_raw_score predict_rawscore raw_score"
    )
    predict_leaf_index: bool = prediction(
        False, "Give the leaf that each row reaches in each tree.", "is_predict_leaf_index leaf_index"
    )
    predict_contrib: bool = prediction(
        False, "Give SHAP values, with the expected value last.", "is_predict_contrib contrib"
    )
    predict_disable_shape_check: bool = prediction(False, "Accept data with more or fewer columns than the model has.")
    pred_early_stop: bool = prediction(False, "Stop adding trees for a row once its class is clear.")
    pred_early_stop_freq: int = prediction(10, "Check for that every this many rounds.", "", POSITIVE)
    pred_early_stop_margin: float = prediction(10.0, "The lead in raw score that counts as clear.")

    header: bool = file(False, "The first line of a text file holds column names.", "has_header")
    label_column: str = file("", "The label's column: a number, or `name:` and a name.", "label")
    weight_column: str = file(
        "", "The column of row weights, given likewise. Numbers do not count the label's column.", "weight"
    )
    group_column: str = file(
        "", "The column of query ids, given likewise.", "group group_id query_column query query_id"
    )
    ignore_column: str = file("", "Columns that no split may use, given likewise.", "ignore_feature blacklist")
    parser_config_file: str = file("", "Names a C++ parser plug-in of LightGBM's.")

    config: str = command("", "A file of `name = value` lines.", "config_file")
    task: str = command("train", "What to do.", "task_type", choices.TASKS)
    data: str = command("", "The data file.", "train train_data train_data_file data_filename", saved=True)
    valid: tuple[str, ...] = command(
        (), "Validation files.", "test valid_data valid_data_file test_data test_data_file valid_filenames", saved=True
    )
    input_model: str = command("", "The model to predict with or to train further.", "model_input model_in")
    output_model: str = command("LightGBM_model.txt", "Where the trained model goes.", "model_output model_out")
    output_result: str = command(
        "LightGBM_predict_result.txt",
        "Where predictions go.",
        "predict_result prediction_result predict_name prediction_name pred_name name_pred",
    )
    snapshot_freq: int = command(-1, "Also save the model every this many rounds.", "save_period")
    save_binary: bool = command(
        False, "Also save the binned data beside its file.", "is_save_binary is_save_binary_file"
    )
    metric_freq: int = command(1, "Print metrics every this many rounds.", "output_freq", POSITIVE)
    is_provide_training_metric: bool = command(
        False, "Print metrics of the training data too.", "training_metric is_training_metric train_metric"
    )
    convert_model_language: str = command("", "The language that `task=convert_model` writes.")
    convert_model: str = command(
        "gbdt_prediction.cpp", "The file that `task=convert_model` writes.", "convert_model_file"
    )

    num_machines: int = network(1, "The size of a LightGBM socket cluster.", "num_machine", POSITIVE)
    machines: str = network("", "The addresses of such a cluster.", "workers nodes")
    machine_list_filename: str = network(
        "", "A file of those addresses. One machine does not read it.", "machine_list_file machine_list mlist"
    )
    local_listen_port: int = network(12400, "This machine's port in such a cluster.", "local_port port", POSITIVE)
    time_out: int = network(120, "On Dask: minutes to wait for another worker.", "", POSITIVE)
    pre_partition: bool = network(False, "On Dask, each worker always holds its own rows.", "is_pre_partition")

    # These only tune LightGBM's own internals. Each text says why there is nothing to tune here.
    deterministic: bool = internal(False, "Training is always deterministic.")
    gpu_use_dp: bool = internal(False, "Sums are exact integers on every device.")
    feature_pre_filter: bool = internal(
        True, "No feature is dropped in advance, so a Dataset serves any `min_data_in_leaf`."
    )
    two_round: bool = internal(
        False, "It chooses between two of LightGBM's file loaders.", "two_round_loading use_two_round_loading"
    )
    precise_float_parser: bool = internal(False, "Numbers are always parsed exactly.")
    tree_learner: str = internal(
        "serial",
        "Any number of workers gives the same trees as one.",
        "tree tree_type tree_learner_type",
        choices.TREE_LEARNERS,
    )
    top_k: int = internal(20, "It belongs to the voting learner, an approximation.", "topk", POSITIVE)

    objective_formula: Any = None  # Not a parameter: the `@loss` function that was given as the objective.

    def __repr__(self) -> str:
        changed = (f"{name}={value!r}" for name, value in vars(self).items() if value != getattr(Params, name))
        return f"Params({', '.join(changed)})"


SPECS = {
    entry.name: Spec(entry.name, entry.type, entry.default, **entry.metadata)
    for entry in fields(Params)
    if entry.metadata
}
MAIN_NAME = {spelling: name for name, spec in SPECS.items() for spelling in (name, *spec.aliases)}


def names_in(*sections: Section) -> frozenset[str]:
    titles = {section.title for section in sections}
    return frozenset(name for name, spec in SPECS.items() if spec.section in titles)


INTERNAL_PARAMS = names_in(internal)
