deepaction_files(scripts "*.py")
deepaction_files(resources "Resources/*.png" "Resources/*.ui")

slicerMacroBuildScriptedModule(
  NAME DeepActionReg
  SCRIPTS ${scripts}
  RESOURCES ${resources}
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT DeepActionReg.py)
endif()
