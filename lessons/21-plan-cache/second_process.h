// A second run of this program, and a folder in which to leave it something.
#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <system_error>

#include "../../common/support/files.h"
#include "../../common/support/text.h"

namespace course {

// Only this user can enter it. It goes away with all that it holds.
class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string name = fs::temp_directory_path() / "cudnn-course-XXXXXX";
    if (!mkdtemp(name.data())) throw std::system_error(errno, std::generic_category(), name);
    path_ = name;
  }

  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

// Runs this program with its own arguments and `further` ones, and returns what it printed after
// `marker`. Throws if it fails. A bare fork would not do: CUDA cannot be used after one.
inline std::string runAgain(const std::vector<std::string>& further, const std::string& marker) {
  std::vector<std::string> arguments;
  std::ifstream commandLine("/proc/self/cmdline");
  for (std::string each; std::getline(commandLine, each, '\0');) arguments.push_back(each);
  arguments.insert(arguments.end(), further.begin(), further.end());
  std::vector<char*> pointers(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) pointers[i] = arguments[i].data();

  const TemporaryFolder folder;
  const fs::path program = fs::read_symlink("/proc/self/exe"), log = folder.path() / "output";
  posix_spawn_file_actions_t actions;
  pid_t child = 0;
  int error = posix_spawn_file_actions_init(&actions);
  if (error == 0) {
    error = posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(),
                                             O_WRONLY | O_CREAT, 0600);
    if (error == 0) {
      error = posix_spawn(&child, program.c_str(), &actions, nullptr, pointers.data(), environ);
    }
    posix_spawn_file_actions_destroy(&actions);
  }
  int status = 0;
  if (error == 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0) error = errno;
  if (error != 0) throw std::system_error(error, std::generic_category(), "a second process");

  const std::string output = readFile(log);
  const size_t found = output.find(marker);
  if (status != 0 || found == std::string::npos) {
    constexpr size_t kTail = 400;
    throw std::runtime_error(formatted("the second process failed (wait status %d): ", status) +
                             output.substr(output.size() - std::min(output.size(), kTail)));
  }
  return output.substr(found + marker.size());
}

}  // namespace course
