# Writes the figures beside this file. Run here with Rscript: R 4.5.3, psych 2.6.1, GPArotation.
# bfi holds 2,800 self reports from the SAPA project (Revelle, Wilt and Rosenthal).
library(psych)
x <- na.omit(bfi[1:25])
save <- function(values, name) write.csv(round(unclass(values), 5), paste0(name, ".csv"))
save(cor(x), "correlations")
for (rotation in c("geominQ", "oblimin")) {
  fit <- fa(x, 5, fm = "ml", rotate = rotation)
  save(cbind(unclass(fit$loadings), communality = fit$communality), rotation)
}
save(fit$Phi, "factor-correlations")
print(c(fit$STATISTIC, fit$RMSEA, fit$TLI, fit$CFI, fit$rms), digits = 6)
print(fit$Vaccounted[1, ], digits = 6)
print(table(bfi$N1, bfi$N2, useNA = "ifany"))
print(polychoric(bfi[c("N1", "N2")])[c("rho", "tau")], digits = 6)
