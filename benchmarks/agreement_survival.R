# Fit each case of agreement_survival.py with the package survival.
#   Rscript agreement_survival.R DIRECTORY
# Prints a line for each value: the case, the quantity, its position and the value.
suppressMessages(library(survival))
directory <- commandArgs(trailingOnly = TRUE)[1]
cases <- read.csv(file.path(directory, "cases.csv"))
for (i in seq_len(nrow(cases))) {
  case <- cases[i, ]
  data <- read.csv(file.path(directory, paste0(case$name, ".csv")))
  # Expand frequencies to copies, because Efron's method treats case weights differently.
  data <- data[rep(seq_len(nrow(data)), data$copies), ]
  new_rows <- read.csv(file.path(directory, paste0(case$name, ".csv")))[1:3, ]
  print_values <- function(quantity, values) {
    cat(sprintf("%s,%s,%d,%.17g\n", case$name, quantity, seq_along(values), values), sep = "")
  }
  formula <- as.formula(case$formula)
  if (case$family == "cox") {
    fit <- coxph(formula, data, model = TRUE,
                 control = coxph.control(eps = 1e-11, toler.chol = 1e-13, timefix = FALSE))
    scores <- residuals(fit, "score")
    print_values("tic", -2 * fit$loglik[2] + 2 * sum(diag(crossprod(scores) %*% fit$var)))
    curves <- lapply(1:3, function(row) {
      survfit(fit, new_rows[row, c("x", "z", "f", "s", "o")], conf.type = "log-log")
    })
    summaries <- lapply(curves, summary, times = case$time, extend = TRUE)
    for (field in c("surv", "lower", "upper")) print_values(field, sapply(summaries, `[[`, field))
    print_values("quantile", sapply(curves, function(curve) quantile(curve, 0.1)$quantile))
    if (startsWith(case$name, "cox-right")) {
      print_values("brier", brier(fit, times = case$time, timefix = FALSE)$brier)
    }
    harrell <- concordance(fit, timefix = FALSE)
    print_values("concordance", harrell$concordance)
    print_values("concordance_se", sqrt(harrell$var))
  } else {
    fit <- survreg(formula, data, dist = case$family,
                   control = survreg.control(rel.tolerance = 1e-13, iter.max = 200))
    scores <- residuals(fit, "dfbeta") %*% solve(fit$var)
    # TIC and concordance are compared where the censoring is on the right.
    if (!grepl("interval2", case$formula)) {
      print_values("tic", -2 * fit$loglik[2] + 2 * sum(diag(crossprod(scores) %*% fit$var)))
      print_values("concordance", concordance(fit, timefix = FALSE)$concordance)
    }
    print_values("quantile", predict(fit, new_rows, type = "quantile", p = 0.1))
    eta <- predict(fit, new_rows, type = "lp")
    print_values("surv", 1 - psurvreg(case$time, eta, fit$scale, case$family))
  }
  print_values("loglik", fit$loglik[2])
  print_values("coef", coef(fit))
  print_values("se", sqrt(diag(fit$var))[seq_along(coef(fit))])
}
