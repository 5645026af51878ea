# Fits each design that agreement_mixed.py lists in DIR/designs.csv, and writes DIR/peers.csv.
suppressMessages({
  library(lme4)
  library(glmmTMB)
})
directory <- commandArgs(trailingOnly = TRUE)[1]
designs <- read.csv(file.path(directory, "designs.csv"))
families <- list(binomial = binomial, poisson = poisson, negbin = nbinom2)

compute_loglik <- function(formula, family, quadrature, data) {
  if (family == "gaussian") {
    return(as.numeric(logLik(lmer(formula, data, REML = FALSE))))
  }
  if (quadrature) {
    fit <- glmer(formula, data, families[[family]], nAGQ = 100)
    # With nAGQ, lme4 measures the likelihood from that of the saturated model.
    saturated <- if (family == "poisson") sum(dpois(data$y, data$y, log = TRUE)) else 0
    return(as.numeric(logLik(fit)) + saturated)
  }
  # logLik gives NA where the Hessian is singular, as it is at a variance of 0.
  -glmmTMB(formula, data, families[[family]], se = FALSE)$fit$objective
}

designs$peer <- vapply(seq_len(nrow(designs)), function(i) {
  data <- read.csv(file.path(directory, paste0(designs$seed[i], ".csv")), stringsAsFactors = TRUE)
  formula <- as.formula(designs$formula[i])
  family <- designs$family[i]
  quadrature <- designs$integration[i] == "quadrature"
  tryCatch(
    suppressMessages(suppressWarnings(compute_loglik(formula, family, quadrature, data))),
    error = function(condition) NA_real_
  )
}, numeric(1))
write.csv(designs, file.path(directory, "peers.csv"), row.names = FALSE)
