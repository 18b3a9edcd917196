# Rscript load.R FOLDER LEVELS END...: the UKload data, and qgam's quantiles on all its rows when fitted up to each end.
suppressMessages(library(qgam))
given <- commandArgs(TRUE)
data(UKload)
write.csv(UKload, file.path(given[1], "data.csv"), row.names = FALSE)
levels <- as.numeric(strsplit(given[2], ",")[[1]])
form <- NetDemand ~ Dow + Holy + NetDemand.48 + s(wM, bs = "cr") + s(wM_s95, bs = "cr") +
  s(Posan, bs = "cr", k = 30) + s(Trend, bs = "cr", k = 4)
for (end in given[-(1:2)]) {
  capture.output(fit <- mqgam(form, UKload[1:as.integer(end), ], qu = levels))
  found <- sapply(levels, function(level) qdo(fit, level, predict, newdata = UKload))
  write.csv(found, file.path(given[1], paste0(end, ".csv")), row.names = FALSE)
}
