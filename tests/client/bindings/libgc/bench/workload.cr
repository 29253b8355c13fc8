# crystal build --no-codegen workload.cr: has the compiler type the core of its standard library.
counts = STDIN.each_line.flat_map(&.split).tally
counts.to_a.sort_by { |word, count| {-count, word} }.first(10).each { |entry| puts entry }
