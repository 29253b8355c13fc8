#pragma once

#include "client/cli/command_line.h"
#include "client/cli/compare_command.h"

namespace gcoffload::cli {

inline void AddCompareCommand(CommandLine& commands) {
  const auto options = std::make_shared<CompareOptions>();
  CLI::App& app =
      commands.Add("compare", "Time a program by itself and with its marking offloaded",
                   "  gcoffload compare -- guile main.scm\n"
                   "  gcoffload compare --runs 9 --json -- M2 < input.m2\n"
                   "  gcoffload compare --duration 60 --load ./clients.sh -- java -jar app.jar",
                   [options] { return RunCompare(*options); });
  AddCount(app, "--runs", options->runs, "Runs of each kind", 1000);
  CLI::Option* const duration =
      AddCount(app, "--duration", options->duration_s,
               "For a server: end each run after this long, and judge by CPU and pauses", 86'400)
          ->type_name("SECONDS")
          ->default_str("");
  app.add_option("--load", options->load,
                 "A shell command to run beside the server, best at a fixed rate")
      ->type_name("COMMAND")
      ->needs(duration);
  app.add_flag("--json", options->json, "Print one JSON object");
  AddSocketDirFlag(app, options->socket_dir);
  AddPrivateDaemonFlags(app, options->private_flags);
  app.add_option("PROGRAM", options->command, "The program and its arguments")->required();
  app.positionals_at_end();
}

}  // namespace gcoffload::cli
