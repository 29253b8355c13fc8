/* java_embedder LIBJVM: starts a JVM without the JDK's launcher, and has it collect. */
#include <dlfcn.h>
#include <jni.h>

int main(int argc, char** argv) {
  jint (*create)(JavaVM**, JNIEnv**, JavaVMInitArgs*) = NULL;
  if (argc == 2) *(void**)&create = dlsym(dlopen(argv[1], RTLD_NOW), "JNI_CreateJavaVM");
  JavaVMOption collector = {.optionString = "-XX:+UseG1GC"};
  JavaVMInitArgs arguments = {.version = JNI_VERSION_10, .nOptions = 1, .options = &collector};
  JavaVM* vm = NULL;
  JNIEnv* jni = NULL;
  if (create == NULL || create(&vm, &jni, &arguments) != JNI_OK) return 1;
  jclass system = (*jni)->FindClass(jni, "java/lang/System");
  (*jni)->CallStaticVoidMethod(jni, system, (*jni)->GetStaticMethodID(jni, system, "gc", "()V"));
  return (*vm)->DestroyJavaVM(vm);
}
