;; guile subprocess.scm: collects three times before a subprocess, and ten times after it.
(define kept (iota 500000))
(define (collect times) (do ((i 0 (+ i 1))) ((= i times)) (gc)))
(collect 3)
(system* "true")
(collect 10)
(display (apply + kept))
