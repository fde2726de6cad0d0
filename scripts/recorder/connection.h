// The socket to the Python that listens.
#pragma once

#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <mutex>
#include <new>
#include <string>

namespace recorder {

// What the other side may ask for, in answer to a "replay" or a "catch". The same verbs are in
// scripts/course/running/requests.py.
struct Request {
  enum Verb : int64_t { kRead, kWrite, kDone, kReadDevice, kExecute, kSkip };
  Verb verb;
  char* address;
  size_t size;
};

// Once it has broken, nothing more is sent or received, and the program runs on by itself.
class Connection {
 public:
  Connection() {
    if (const char* address = std::getenv("COURSE_CHECK_SOCKET")) {
      checkAddress_ = address;
    } else if (const char* number = std::getenv("COURSE_RECORD_FD")) {
      socket_ = std::atoi(number);
      // Another program must not write into the middle of this one's record.
      unsetenv("COURSE_RECORD_FD");
      if (fcntl(socket_, F_SETFD, FD_CLOEXEC) != 0) socket_ = -1;
    }
  }

  // Under `make check`, each process that calls cuDNN makes a connection of its own.
  bool isOfCheck() const { return !checkAddress_.empty(); }
  bool isWanted() const { return isOfCheck() || socket_ >= 0; }

  void startAnewInChild() {
    if (!isOfCheck()) return;
    new (&mutex) std::mutex;  // a thread that held it has stayed behind
    if (socket_ >= 0) close(socket_);
    socket_ = -1;
    hasConnected_ = false;
  }

  bool sendLine(const char* call, const std::string& fields) {
    if (isOfCheck() && !hasConnected_) connectToCheck();
    const std::string line = std::string(R"({"call":")") + call + '"' + fields + "}\n";
    return send(line.data(), line.size());
  }

  bool send(const void* bytes, size_t count) const {
    for (const char* at = static_cast<const char*>(bytes); count > 0;) {
      const ssize_t sent = TEMP_FAILURE_RETRY(::send(socket_, at, count, MSG_NOSIGNAL));
      if (sent <= 0) return false;
      at += sent;
      count -= size_t(sent);
    }
    return true;
  }

  bool receive(void* bytes, size_t count) const {
    for (char* at = static_cast<char*>(bytes); count > 0;) {
      const ssize_t received = TEMP_FAILURE_RETRY(recv(socket_, at, count, 0));
      if (received <= 0) return false;
      at += received;
      count -= size_t(received);
    }
    return true;
  }

  bool receive(Request& request) const { return receive(&request, sizeof request); }

  std::mutex mutex;  // held for a line, and for all the requests that answer it

 private:
  void connectToCheck() {
    hasConnected_ = true;
    sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = {}};
    checkAddress_.copy(address.sun_path, sizeof address.sun_path - 1);
    socket_ = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const auto* general = reinterpret_cast<const sockaddr*>(&address);
    if (TEMP_FAILURE_RETRY(connect(socket_, general, sizeof address)) == 0) return;
    close(socket_);
    socket_ = -1;
  }

  std::string checkAddress_;
  int socket_ = -1;
  bool hasConnected_ = false;
};

inline Connection& connection() {
  static Connection* const only = [] {
    pthread_atfork(nullptr, nullptr, [] { connection().startAnewInChild(); });
    return new Connection;  // a program may still call cuDNN while it exits
  }();
  return *only;
}

}  // namespace recorder
