# Times one case in R. Reads the data sets from FOLDER/data; writes the seconds, then any draws, to FOLDER/result.
arguments <- commandArgs(TRUE)
folder <- arguments[1]
task <- arguments[2]
sizes <- as.list(setNames(as.numeric(arguments[-(1:2)]), c("n", "p", "copies", "tau", "warmup", "draws")))
attach(sizes)
values <- array(readBin(file.path(folder, "data"), "double", n * (p + 1) * copies), c(n, p + 1, copies))
sets <- lapply(seq_len(copies), function(k) list(X = values[, 1:p, k], y = values[, p + 1, k]))
rm(values)

seconds <- function(call) {
  began <- Sys.time()
  call()
  as.numeric(Sys.time() - began, units = "secs")
}
typical <- function(call) median(replicate(if (seconds(call) < 0.5) 7 else 1, seconds(call)))

if (task %in% c("MCMCquantreg", "SSVSquantreg")) {
  library(MCMCpack)
  one <- function(set) {
    Z <- set$X[, -1]
    y <- set$y
    if (task == "MCMCquantreg") return(MCMCquantreg(y ~ Z, tau = tau, burnin = warmup, mcmc = draws, B0 = 0.01))
    SSVSquantreg(y ~ Z, tau = tau, burnin = warmup, mcmc = draws, include = 1)$beta
  }
  invisible(one(lapply(sets[[1]], head, 20)))
  result <- seconds(function() chains <<- lapply(sets, one))
  if (copies < 100) result <- c(result, unlist(chains))
} else if (task == "conquer") {
  Z <- sets[[1]]$X[, -1]
  invisible(conquer::conquer(head(Z, 1000), head(sets[[1]]$y, 1000)))
  result <- median(replicate(3, seconds(function() conquer::conquer(Z, sets[[1]]$y, tau, ci = "asymptotic"))))
} else {
  library(quantreg)
  X <- sets[[1]]$X
  y <- sets[[1]]$y
  methods <- if (n <= 1000) c("br", "fn") else if (n <= 5000) c("br", "fn", "pfn") else "pfn"
  if (n == 1e5) methods <- c("fn", "pfn")
  result <- switch(task,
    bootstrap = min(sapply(c(if (n <= 5000) "xy", "pxy"), function(method) tryCatch(
      typical(function() boot.rq(X, y, tau, R = 1000, bsmethod = method, coef = rq.fit(X, y, tau)$coef)),
      error = function(problem) Inf
    ))),
    min(sapply(methods, function(method) typical(function() for (set in sets) rq.fit(set$X, set$y, tau, method))))
  )
}
writeBin(as.numeric(result), file.path(folder, "result"))
