// The gated posterior of posterior.py.
data {
  int k;
  int n;
  int loc_terms;
  vector[n] y;
  vector[n] x;
  real weight_prior;
  vector[loc_terms] loc_mean;
  vector[loc_terms] loc_sd;
  real scale_mean;
  real scale_sd;
}
parameters {
  vector[2 * (k - 1) + k * (loc_terms + 1)] point;
}
model {
  int first = 2 * (k - 1);
  matrix[2, k] logits = to_matrix(append_row([0, 0]', point[ : first]), 2, k);
  matrix[loc_terms, k] loc = to_matrix(segment(point, first + 1, k * loc_terms), loc_terms, k);
  vector[k] log_scale = tail(point, k);
  vector[n] total = rep_vector(1e-300, n);
  vector[n] gate = rep_vector(1, n);
  for (j in 1 : k) {
    vector[n] residual = loc_terms > 1 ? y - fma(loc[2, j], x, loc[1, j]) : y - loc[1, j];
    vector[n] own = fma(-0.5 * exp(-2 * log_scale[j]), square(residual), -log_scale[j]);
    if (j == 1) {
      total += exp(own);
    } else {
      vector[n] odds = exp(fma(logits[2, j], x, logits[1, j]));
      total += odds .* exp(own);
      gate += odds;
    }
    col(loc, j) ~ normal(loc_mean, loc_sd);
  }
  target += sum(log(total ./ gate));
  for (term in 1 : 2) {
    target += -dot_self(logits[term] - mean(logits[term])) / square(weight_prior);
  }
  log_scale ~ normal(scale_mean, scale_sd);
}
