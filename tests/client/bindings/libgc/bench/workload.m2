-- M2 --script workload.m2: a Groebner basis, then a large table of small lists.
R = ZZ/32003[a..f];
cyclic = ideal append(apply(5, k -> sum(6, i -> product(k + 1, j -> R_((i + j) % 6)))), product gens R - 1);
print numgens source gens gb cyclic;
kept = new MutableHashTable;
scan(300000, i -> kept#(i * 7919 % 200000) = {i, i + 1, toString i});
print sum(values kept, first);
