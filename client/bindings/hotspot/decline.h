/* The agent's gcoffload_decline_jvm, by which the launcher says and counts that it has left a JVM
 * alone. */
#pragma once

typedef void DeclineJvm(const char* why);
