# Time one R peer on one table, from a data frame to its ranked criteria.
#   Rscript peers.R PEER FAMILY TABLE.csv TOP SECONDS
# Prints the minimum time over the peer's settings, and then the AICs of its best models.
args <- commandArgs(trailingOnly = TRUE)
peer <- args[1]
family <- args[2]
data <- read.csv(args[3], stringsAsFactors = TRUE)
top <- as.integer(args[4])
suppressMessages(library(peer, character.only = TRUE))
fitter <- switch(family, zinb = , binomial_laplace = "glmmTMB", ordinal = "ordinal",
                 cox = "survival", gaussian_groups = "lme4", "stats")
suppressMessages(library(fitter, character.only = TRUE))
if (family == "ordinal") data$y <- ordered(data$y)
options(na.action = "na.fail")
n <- nrow(data)
p <- ncol(data) - 1

make_lm_select_call <- function(radius) function() {
  lmSelect(y ~ ., data, penalty = "AIC", nbest = top, pradius = radius)$submodel$IC
}
make_branch_glm_call <- function(type, method) function() {
  link <- switch(family, binomial = "logit", poisson = "log", gaussian = "identity")
  VariableSelection(y ~ ., data = data, family = family, link = link, type = type,
                    method = method, metric = "AIC", bestmodels = top, parallel = TRUE,
                    nthreads = 2, showprogress = FALSE)$bestmetrics
}
run_leaps <- function() {
  subsets <- summary(regsubsets(y ~ ., data, nbest = top, nvmax = p, really.big = TRUE))
  head(sort(n * log(2 * pi * subsets$rss / n) + n + 2 * (rowSums(subsets$which) + 1)), top)
}
run_dredge <- function() {
  formula <- reformulate(grep("^x", names(data), value = TRUE), "y")
  mixed <- update(formula, . ~ . + (1 | g))
  full <- switch(family,
    gaussian = lm(formula, data),
    negbin = MASS::glm.nb(formula, data),
    gamma = glm(formula, Gamma("log"), data),
    zinb = glmmTMB(formula, data, nbinom2, ziformula = ~1),
    ordinal = clm(formula, data = data),
    cox = coxph(update(formula, Surv(y, status) ~ .), data),
    gaussian_groups = lmer(mixed, data, REML = FALSE),
    binomial_laplace = glmmTMB(mixed, data, binomial),
    glm(formula, family, data))
  suppressMessages(dredge(full, rank = "AIC"))$AIC
}
settings <- switch(peer,
  lmSubsets = lapply(round(p * c(0.25, 0.1, 0.4)), make_lm_select_call),
  BranchGLM = list(make_branch_glm_call("switch branch and bound", "Fisher"),
                   make_branch_glm_call("switch branch and bound", "BFGS"),
                   make_branch_glm_call("backward branch and bound", "Fisher")),
  leaps = list(run_leaps),
  MuMIn = list(run_dredge))

# A setting runs in a fork, so that it can be stopped once another has finished sooner.
best_seconds <- as.numeric(args[5])
values <- NULL
for (setting in settings) {
  job <- parallel::mcparallel({
    time_setting <- function() {
      start <- Sys.time()
      aics <- setting()
      list(as.numeric(Sys.time() - start, units = "secs"), aics)
    }
    runs <- list(time_setting())
    if (runs[[1]][[1]] < 0.1) runs <- c(runs, replicate(4, time_setting(), simplify = FALSE))
    runs[[which.min(sapply(runs, `[[`, 1))]]
  })
  result <- parallel::mccollect(job, wait = FALSE, timeout = max(best_seconds, 0.6) + 0.1)[[1]]
  if (inherits(result, "try-error")) stop(result)
  if (is.null(result)) tools::pskill(job$pid, tools::SIGKILL)
  else if (result[[1]] < best_seconds) {
    best_seconds <- result[[1]]
    values <- result[[2]]
  }
}
cat(format(c(best_seconds, sort(values)), digits = 15), "\n")
