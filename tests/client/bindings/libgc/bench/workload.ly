% lilypond workload.ly: engraves a few pages for two staves.
\version "2.24.0"
melody = \relative { c''8( d e f) g4-. <c, e g>-> | a'16 g f e d8[ c] b4\p r }
bass = \relative { c4 e8 g c4 g | f2 g4\f g, }
\score {
  \new PianoStaff <<
    \new Staff { \repeat unfold 24 \melody }
    \new Staff { \clef bass \repeat unfold 24 \bass }
  >>
}
